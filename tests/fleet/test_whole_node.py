"""What the Slurm launcher's step is given, on a real Slurm whose nodes claim 64 CPUs."""

import shlex
import sys

import pytest
from loopback import Slurm, installed

pytestmark = pytest.mark.system

# It stands in for the agent, and notes what Slurm says of the step that it runs in.
STEP = "#!/bin/sh\nscontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID > {}/$SLURMD_NODENAME.step\n"
HARDWARE = "Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=4000"


@pytest.fixture(scope="module")
def slurm(need):
    need(installed(*Slurm.PROGRAMS), "Slurm and munge")
    with Slurm("SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=10", HARDWARE) as cluster:
        yield cluster


def given(shell, slurm, node, *options, within=()):
    """The CPUs and the memory of the step on that node."""
    script = shell.folder / shell.write("step", STEP.format(shell.folder))
    script.chmod(0o755)
    shell.env |= slurm.env
    fleet = ["-m", "pytest_gpuaccept", "fleet", "--launcher=slurm", f"--nodes={node}", "--gpu-baseline=cpu"]
    ran = shell.sh(*within, sys.executable, *fleet, f"--command={script}", "--patience=20s", *options)
    assert (shell.folder / f"{node}.step").exists(), ran
    words = shlex.split((shell.folder / f"{node}.step").read_text())
    tres = dict(each.split("=") for word in words if word.startswith("TRES=") for each in word[5:].split(","))
    return int(tres["cpu"]), tres["mem"]


def test_outside_an_allocation_the_step_has_the_node(shell, slurm):
    assert given(shell, slurm, "n1") == (64, "4000M")


def test_inside_one_it_has_all_that_the_job_has_whatever_the_jobs_tasks_get(shell, slurm):
    job = ["salloc", "--nodelist=n2", "--exclusive", "--mem=0", "--gres=gpu:2", "env", "SRUN_CPUS_PER_TASK=4"]
    assert given(shell, slurm, "n2", within=job) == (64, "4000M")


def test_the_sites_own_options_still_start(shell, slurm):
    assert given(shell, slurm, "n3", "--launcher-args=--cpus-per-task=8")[0] == 8
    (shell.folder / "n3.step").unlink()
    assert given(shell, slurm, "n3", "--launcher-args=--threads-per-core=1")[0] >= 32
