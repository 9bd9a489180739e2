"""What release dbaad49 offered still works, and what it stored opens whole. Never edit the samples."""

import importlib
import json
import re
import shutil
from pathlib import Path

import pytest
from simulated.answering import AnsweringNodes
from simulated.node import A100, uuid

RELEASE = Path(__file__).with_name("dbaad49")
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
REPORT, RECORD, HEALTH = "diagnosis_summary.json", "diagnosis_summary.run.json", "--gpu-level=health"
FLEET = ("fleet", "--nodes=n[1-6]")


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def restore(shell, run):
    shutil.copytree(RELEASE / run, shell.folder, dirs_exist_ok=True)


def test_the_samples_are_the_shared_ones(data):
    assert files(RELEASE) == files(data / "released" / "dbaad49")


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_every_option_is_still_taken(shell, command):
    shown = set(re.findall(r"--[\w-]+", shell.gpuaccept(command, "--help").output))
    assert set(INTERFACE["commands"][command]) <= shown


@pytest.mark.parametrize("module", INTERFACE["imports"])
def test_every_name_can_still_be_imported(module):
    found = importlib.import_module(module)
    assert [name for name in INTERFACE["imports"][module] if not hasattr(found, name)] == []


@pytest.mark.parametrize(
    "run", ["h100-history", "fleet-with-fabric", "interrupted-fleet", "rejected-cluster"]
)
def test_a_stored_run_is_shown_as_it_was(shell, run):
    stored = json.loads((RELEASE / run / REPORT).read_text())
    ran = shell.offline("report", RELEASE / run / REPORT, f"--output={REPORT}")
    assert (ran.status, ran.warnings, ran.rows[: len(stored)]) == (0, [], stored)
    assert [row["index"] for row in ran.rows[len(stored) :]] == ["cluster"] * (run == "rejected-cluster")


@pytest.fixture
def node(bare_node, shell):
    """The cards of ``h100-history``. Their model does not matter to what stands against them."""
    restore(shell, "h100-history")
    shell.env["GPUACCEPT_NODE"] = "node-a"
    return bare_node.build(4, A100)


def causes(ran):
    return {(*cause["targets"], cause["action"]) for cause in ran.record["causes"]}


@pytest.mark.parametrize("lost", ["nothing", RECORD, "diagnosis_summary.history"])
def test_the_card_that_computed_wrongly_is_still_rejected_and_now_by_every_command(node, shell, lost):
    shutil.rmtree(shell.folder / lost, ignore_errors=True)
    (shell.folder / lost).unlink(missing_ok=True)
    assert causes(shell.gate(HEALTH)) == {("gpu2", "replace"), ("gpu1", "reseat")}
    assert causes(shell.gate("--gpu-level=quick")) == {("gpu2", "replace")}
    assert shell.gpuaccept("check").last_line.startswith("REJECT [replace] gpu2")


def test_that_card_is_known_in_another_node_of_the_history(node, shell):
    shell.env["GPUACCEPT_NODE"] = "node-b"
    shell.write(RECORD, "")
    for gpu in range(4):
        node.gpu(gpu, uuid=uuid(2 if gpu == 0 else 8 + gpu))
    assert causes(shell.gate(HEALTH)) == {("gpu0", "replace")}


def test_what_was_closed_since_is_not_read_in_again(node, shell):
    shell.gate(HEALTH)
    assert shell.gpuaccept("forget", "node-a", "--reason=tested by the vendor").status == 0
    shutil.rmtree(shell.folder / "gpuaccept.faults")
    restore(shell, "h100-history")
    assert shell.gate(HEALTH).accepted


def test_a_journal_still_tells_of_a_death(node, shell):
    phases = [{"benchmark": "mem-bw", "seconds": 2, "lasts": 0, "targets": ["gpu0"]}]
    note = {
        "node": "x",
        "boot": "boot-0",
        "cards": [uuid(0)],
        "written": "2026-12-31T06:00:00+00:00",
        "phases": phases,
    }
    shell.write("diagnosis_summary.journal", json.dumps(note))
    assert "the node went down in mem-bw" in shell.gate(HEALTH).details


@pytest.mark.parametrize(
    ("run", "rejected"),
    [("fleet-with-fabric", ["n3"]), ("rejected-cluster", ["cluster"]), ("interrupted-fleet", [])],
)
def test_what_stood_in_a_fleet_stands_until_a_scan_clears_it(shell, run, rejected):
    restore(shell, run)
    with AnsweringNodes().in_place_of_ssh():
        assert [
            [r["index"] for r in shell.offline(*FLEET).rows if not r["diagnosis/accept"]] for _ in range(2)
        ] == [rejected] * 2
        assert (shell.offline(*FLEET, "--fabric=quick").status, shell.offline(*FLEET).status) == (0, 0)


@pytest.mark.parametrize("damaged", [False, True])
def test_what_stood_against_a_node_that_gave_no_result_is_read_or_refused(shell, damaged):
    restore(shell, "fleet-with-fabric")
    nodes = shell.folder / "diagnosis_summary.nodes"
    text = (nodes / "n3" / RECORD).read_text()
    shell.write(f"{nodes}/.standing/n3/fabric.run.json", text[:200] if damaged else text)
    for folder in (nodes / "n3", shell.folder / "diagnosis_summary.history"):
        shutil.rmtree(folder)
    with AnsweringNodes().in_place_of_ssh():
        ran = shell.offline(*FLEET)
    assert (ran.status, "n3/fabric.run.json: not a run record" in ran.output) == (
        4 if damaged else 1,
        damaged,
    )


def test_an_interrupted_fleet_resumes(shell):
    restore(shell, "interrupted-fleet")
    with AnsweringNodes().in_place_of_ssh() as nodes:
        assert (shell.offline(*FLEET, "--fabric=quick", "--resume").status, list(nodes.gates)) == (0, ["n6"])
