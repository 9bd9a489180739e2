"""What carries over from one fleet run to the next, with a simulated node behind a real sshd."""

import json
import shlex
from dataclasses import replace

import pytest
from loopback import family, kill
from simulated.faults import corrupt
from simulated.node import Node
from simulated.recorded_fleet import Fleet
from support import eventually

from pytest_gpuaccept.evaluate.replay import as_stated
from pytest_gpuaccept.evaluate.verdict import rejection
from pytest_gpuaccept.fleet.memory import Memory
from pytest_gpuaccept.fleet.outcome import with_findings
from pytest_gpuaccept.fleet.wire import Listener
from pytest_gpuaccept.hardware.devices import Inventory
from pytest_gpuaccept.model.findings import NOT_RUN, error
from pytest_gpuaccept.model.metrics import Measurement, TaskKey
from pytest_gpuaccept.model.record import Record
from pytest_gpuaccept.readers.recorded import Recorded
from pytest_gpuaccept.readers.run_record import read_record
from pytest_gpuaccept.report.run_record import measurement_entry, plain
from pytest_gpuaccept.session.journal import Entry, Phase

GATE = ("--nodes=n1", "--gpu-baseline=a100.yaml")
COPIES = ("--gpu-level=quick", "--pytest-args=-k mem-bw")


@pytest.fixture
def n1(ssh, tmp_path, stub_library):
    node = Node(tmp_path / "n1", stub_library).build(1)
    variables = {**node.env, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables["PYTEST_ADDOPTS"] = ssh.shell.env["PYTEST_ADDOPTS"] + " -p simulated.plugin"
    ssh.before("n1", "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items()))
    return node


def last_load(said):
    listener = Listener()
    for line in said.read_text().splitlines() if said.exists() else ():
        listener.hear(line)
    return listener.journal.in_words if listener.journal else ""


def test_a_health_run_clears_neither_a_broken_limit_nor_a_death_under_load(ssh, n1):
    n1.during("mem-bw", "gpu0", scale={"H2D_Mem_BW": 0.5})
    assert "H2D_Mem_BW" in ssh(*GATE, *COPIES).details

    n1.mend()
    n1.during("mem-bw", "gpu0", wait_for="never")
    with (ssh.shell.folder / "n1.sh").open("a") as script:
        script.write(f'[ "$COPIED" ] || {{ COPIED=1 "$0" "$@" | tee {ssh.shell.folder}/said; exit; }}\n')
    fleet = ssh.start(*GATE, *COPIES)
    assert eventually(lambda: "mem-bw" in last_load(ssh.shell.folder / "said"))
    kill(family(ssh.started()[-1][1]))
    assert "it was last heard in mem-bw" in ssh.shell.finish(fleet).details

    n1.mend()
    n1.write("proc/sys/kernel/random/boot_id", "boot-2")
    ran = ssh(*GATE)
    assert (ran.status, "H2D_Mem_BW" in ran.details, "went down in mem-bw" in ran.details) == (
        1,
        True,
        True,
    ), ran


def test_a_lost_vote_is_sent_to_the_next_run(tmp_path):
    fleet, memory = Fleet(3, keep="kernel-launch/return_code"), Memory(tmp_path / "r.json")
    for record, digest in zip(fleet.records, (1, 1, 2), strict=True):
        record["versions"] = {
            **record["versions"],
            "torch": "2.7.0",
            "cuda": "12.6",
            "math libraries": "cuBLAS",
        }
        record["metrics"]["silent-corruption/gemm_digest:0"] = digest
        record["measurements"] = [
            plain(measurement_entry(TaskKey("silent-corruption", "gpu0"), Measurement()))
        ]
    for verdict in as_stated(Recorded([fleet.write(tmp_path / "records")])):
        memory.keep(read_record(verdict.record)[0], verdict)
    assert ["outvoted" in "".join(memory.files_for(node).values()) for node in ("n01", "n02")] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("boot", "died"), [("boot-2", True), ("boot-1", False)])
def test_a_death_outlasts_a_second_loss_under_a_lighter_load(tmp_path, boot, died):
    memory, first = (
        Memory(tmp_path / "r.json"),
        Entry("n", "boot-1", [], "now", [Phase("burn-in", 9, 60, ["gpu0"])]),
    )
    memory.keep_journal("n", first)
    memory.keep_journal("n", Entry("n", boot, [], "now", [Phase("mem-bw", 1, 0, ["gpu0"])]))
    files = memory.files_for("n")
    sent = files.get("diagnosis_summary.run.json")
    found = read_record(tmp_path, sent.encode())[1].findings if sent else []
    assert (first.death() in found, "mem-bw" in files["diagnosis_summary.journal"]) == (died, True)


@pytest.mark.parametrize("lost", ["the node", "the fleet"])
def test_a_wrong_result_outlasts_a_run_that_never_ends(ssh, n1, lost):
    n1.during("gemm-flops/FP32", "gpu0", fault=corrupt("products differ"))
    n1.during("gemm-flops/FP16_TC", "gpu0", wait_for="never")
    fleet = ssh.start(*GATE, "--gpu-level=quick", "--pytest-args=-k gemm-flops")
    stored = ssh.shell.folder / "diagnosis_summary.nodes/n1/diagnosis_summary.run.json"
    assert eventually(lambda: stored.exists() and "products differ" in stored.read_text())
    if lost == "the fleet":
        fleet.kill()
    kill(family(ssh.started()[-1][1]))
    ran = ssh.shell.finish(fleet)
    assert lost == "the fleet" or ("products differ" in ran.details and "it was lost" in ran.details), ran

    n1.mend()
    ran = ssh(*GATE)
    assert (ran.status, ran.actions, "products differ" in ran.details) == (1, ["replace"], True), ran
    told = json.loads(ssh.shell.offline("history", "--json").output)
    assert (len(told["runs"]), told["patterns"]) == (2, [])


def test_a_node_is_not_sent_the_note_that_it_never_ran(tmp_path):
    memory, slow = Memory(tmp_path / "r.json"), error("mem-bw", "it was slow", "Mem", "slow_gpu", "gpu0")
    verdict = with_findings("n", rejection("n", replace(slow, tasks=(TaskKey("mem-bw", "gpu0"),))), [NOT_RUN])
    memory.keep(Record({"node": "n"}, inventory=Inventory("n")), verdict)
    (sent,) = memory.files_for("n").values()
    assert ("it was slow" in sent, NOT_RUN.detail in sent) == (True, False)
