"""``scripts/gpu-check``, on the CPU."""

import json
import sys

import pytest
from support import ROOT

SCRIPT = str(ROOT / "scripts" / "gpu-check")
LEVELS = ("health", "quick", "standard", "burn-in")


@pytest.mark.end_to_end
def test_every_step_runs_and_leaves_its_results_in_the_folder(shell):
    shell.env["PYTHON"] = sys.executable
    # test_real_hardware.py runs the whole of the standard level, so a part of it will do here.
    ran = shell.sh(SCRIPT, "--cpu", "out", "-k", "health or launch or alltoall")
    folder = shell.folder / "out"
    assert ran.status == 0, ran
    assert (folder / "summary.txt").read_text().count(": passed") == 6
    records = [json.loads((folder / f"{level}.run.json").read_text()) for level in LEVELS]
    assert tuple(record["identity"]["level"] for record in records) == LEVELS
    for rate in ("sustained_gflops", "memory_bw", "collectives_busbw", "host_copy_bw"):
        assert records[-1]["metrics"][f"burn-in/{rate}:0"] > 0
    assert "test_at_full_size_over_nccl" in (folder / "tests.log").read_text()
    ranks = {
        entry["benchmark"]: entry for entry in json.loads((folder / "ranks.json").read_text())["measurements"]
    }
    assert {
        "nccl-bw/allreduce",
        "nccl-bw/alltoall",
        "pytorch-sharding-matmul",
        "burn-in/collectives",
    } < ranks.keys()
    assert any(
        name.endswith("computetime_train_float32:2") for entry in ranks.values() for name in entry["readings"]
    )
    assert shell.sh(SCRIPT, "--cpu", "out").status == 4


@pytest.mark.parametrize("failing", ["--gpu-level=quick", "shared_device.py"])
def test_a_step_that_fails_fails_the_script_and_the_others_still_run(shell, failing):
    python = shell.folder / shell.write("python", f'#!/bin/sh\ncase "$*" in *{failing}*) exit 1;; esac\n')
    python.chmod(0o755)
    shell.env["PYTHON"] = str(python)
    ran = shell.sh(SCRIPT, "--cpu", "out")
    assert (ran.status, ran.output.count(": failed"), ran.output.count(": passed")) == (1, 1, 5)


@pytest.mark.parametrize(
    ("steps", "status", "names"),
    [
        ("", 0, ["health", "quick", "burn-in", "ranks", "standard", "tests"]),
        ("ranks quick", 0, ["ranks", "quick"]),
        ("quick rank", 4, ["gpu-check"]),
    ],
)
def test_steps_run_in_the_order_given_and_an_unknown_one_is_refused(shell, steps, status, names):
    shell.env.update(PYTHON="true", STEPS=steps)
    ran = shell.sh(SCRIPT, "--cpu", "out")
    assert (ran.status, [line.partition(":")[0] for line in ran.output.splitlines()]) == (status, names)
