"""A real Slurm on loopback."""

import pytest
from loopback import Slurm, installed
from support import ROOT, eventually

pytestmark = pytest.mark.system

SCRIPT = ROOT / "deploy" / "slurm" / "gpuaccept-health.sh"


@pytest.fixture
def cluster(need):
    need(installed(*Slurm.PROGRAMS), "Slurm and munge")
    return Slurm


def test_three_nodes_are_merged_and_one_that_is_killed_is_rejected_by_name(cluster, fleet):
    with cluster() as slurm:
        fleet.shell.env |= slurm.env
        # The three share this machine's cores, on which the gate would rightly call the host busy.
        fleet.shell.write(
            "b.yaml", "format: 1\nextends: cpu\nworkloads: {cpu-memory-bw-latency: {enabled: false}}"
        )
        ran = fleet("--launcher=slurm", "--nodes=n[1-3]", "--gpu-level=quick", "--gpu-baseline=b.yaml")
        assert (ran.status, [row["index"] for row in ran.rows]) == (0, ["n1", "n2", "n3"]), ran
        assert all(row["gemm-flops/FP32:0"] > 0 for row in ran.rows)

        fleet.before("n2", "sleep 600")
        process = fleet.start("--launcher=slurm", "--nodes=n[1-4]", "--patience=15s")
        assert eventually(lambda: len(fleet.started()) == 6)
        slurm.kill_node("n2", dict(fleet.started())["n2"])
        ran = fleet.shell.finish(process)
        assert (ran.status, list(ran.rejected)) == (1, ["n2", "n4"]), ran
        assert "Slurm has no node of that name" in ran.rejected["n4"]
        assert slurm.run("squeue", "--noheader", "--states=PENDING,RUNNING").stdout == ""


def test_the_gpus_are_asked_for_and_what_cannot_start_is_told_at_once(cluster, fleet):
    with cluster() as slurm:
        fleet.shell.env |= slurm.env
        ran = fleet("--launcher=slurm", "--nodes=n1", "--launcher-args=-p none")
        assert (ran.status, fleet.started()) == (4, [])
        slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new")
        fleet.before("n1", f"echo $CUDA_VISIBLE_DEVICES > {fleet.shell.folder}/gpus")
        ran = fleet("--launcher=slurm", "--nodes=n[1-2]")
    assert ran.rejected == {
        "n2": "fleet(Slurm starts nothing on it while it is drained (new); reach it by ssh)"
    }
    assert (fleet.shell.folder / "gpus").read_text() == "0,1\n"


def test_as_the_health_check_the_script_drains_the_faulty_node_alone(cluster, fleet, shell):
    rule = (
        "{function: value, criteria: 'lambda x:x<1', categories: 'a;b $(c)', metrics: node-setup/return_code}"
    )
    shell.write("n1.yaml", "format: 1\nextends: cpu")
    shell.write("n2.yaml", f"format: 1\nextends: cpu\nrules: {{ours: {rule}}}")
    shell.write("n3.yaml", "format: 1\nextends: misspelt")
    folder = shell.folder
    shell.write(
        "settings",
        f"GPUACCEPT={folder}/gpuaccept\nGPUACCEPT_OPTIONS=--gpu-baseline={folder}/$SLURMD_NODENAME.yaml",
    )
    # Slurm gives the program no environment, and the test's settings are not in /etc.
    wrapper = (
        f"#!/bin/sh\nexport GPUACCEPT_SETTINGS={folder}/settings SLURM_CONF=$(cat {folder}/conf)\n{SCRIPT}\n"
    )
    (folder / shell.write("health", f"{wrapper}echo $? > {folder}/$SLURMD_NODENAME.done")).chmod(0o755)
    slurm = cluster(f"HealthCheckProgram={folder}/health\nHealthCheckInterval=3600")
    shell.write("conf", f"{slurm.folder}/slurm.conf")
    with slurm:
        assert eventually(lambda: [path.read_text() for path in folder.glob("*.done")] == ["0\n"] * 3)
        assert (slurm.state("n1"), slurm.state("n3")) == ("idle|none", "idle|none")
        assert slurm.state("n2").startswith(
            "drained|gpuaccept: [rerun] node a;b $(c): the return code of node-setup"
        )

        slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=an operator's")
        shell.env["SLURMD_NODENAME"] = "n2"
        assert shell.sh(folder / "health").status == 0
        assert slurm.state("n2") == "drained|an operator's"
