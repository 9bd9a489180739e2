"""Records that release 8a39f0e wrote on two simulated A100s, before there was a history or a soak in phases."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("8a39f0e")
REPORT, RECORD = "diagnosis_summary.json", "diagnosis_summary.run.json"


@pytest.mark.parametrize(("run", "level"), [("a100-burn-in", "burn-in"), ("a100-wrong-result", "quick")])
def test_a_stored_run_is_shown_and_judged_as_it_was(shell, run, level):
    report = RELEASE / run / REPORT
    assert shell.offline("report", report, "--output=copy.json", "--output=page.html").status == 0
    assert (shell.folder / "copy.json").read_text() == report.read_text()
    (stored,) = json.loads(report.read_text())
    ran = shell.offline("diagnose", report, "--gpu-baseline=a100", f"--gpu-level={level}")
    assert {key: ran.row[key] for key in stored} == stored


def test_a_card_that_it_rejected_stays_rejected_and_its_record_is_kept(bare_node, shell):
    bare_node.build(2).infiniband(2)
    shutil.copytree(RELEASE / "a100-wrong-result", shell.folder, dirs_exist_ok=True)
    ran = shell.gate("--gpu-level=health")
    assert (ran.status, ran.categories, ran.actions) == (1, "Corruption", ["replace"])
    kept = [gzip.decompress(path.read_bytes()) for path in shell.folder.rglob("record.json.gz")]
    assert (RELEASE / "a100-wrong-result" / RECORD).read_bytes() in kept
