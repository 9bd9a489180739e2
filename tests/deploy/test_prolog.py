"""The Slurm hook as the Prolog of a real Slurm, whose three nodes are simulated ones."""

import shlex
import sys

import pytest
from loopback import Slurm, installed
from simulated.node import T4, Node
from support import ROOT, eventually

pytestmark = pytest.mark.system

SCRIPT = ROOT / "deploy" / "slurm" / "gpuaccept-health.sh"


def test_a_job_is_kept_off_a_dead_gpu_waits_for_a_booting_node_and_survives_a_typo(shell, need, stub_library):
    need(installed(*Slurm.PROGRAMS), "Slurm and munge")
    folder = shell.folder
    nodes = {name: Node(folder / name, stub_library).build(2, T4) for name in ("n1", "n2", "n3")}
    nodes["n1"].listed([0])
    nodes["n2"].system(cuda=802)
    nodes["n2"].write("proc/uptime", "40.0 1.0")
    shell.write("gpuaccept", f'#!/bin/sh\n{sys.executable} -m pytest_gpuaccept "$@"\nstatus=$?\n'
                f"touch {folder}/$SLURMD_NODENAME.checked\nexit $status")  # fmt: skip
    for name, node in nodes.items():
        exports = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in node.env.items())
        options = "--gpu-cuont=2" if name == "n3" else "--timeout=100s"
        shell.write(f"{name}.conf", f"{exports}GPUACCEPT={folder}/gpuaccept\nGPUACCEPT_OPTIONS={options}")
    # The settings are not in /etc. All else is as Slurm gives it.
    shell.write(
        "prolog", f"#!/bin/sh\nexport GPUACCEPT_SETTINGS={folder}/$SLURMD_NODENAME.conf\nexec {SCRIPT}"
    )
    for script in ("gpuaccept", "prolog"):
        (folder / script).chmod(0o755)

    with Slurm(f"Prolog={folder}/prolog") as slurm:
        for name in nodes:
            slurm.start(
                f"job-{name}", "srun", f"--nodelist={name}", "--gres=gpu:1", "touch", folder / f"{name}.ran"
            )
        assert eventually((folder / "n2.checked").exists)
        (folder / "n2.checked").unlink()
        assert eventually((folder / "n2.checked").exists), "the prolog did not wait"
        assert not (folder / "n2.ran").exists()
        nodes["n2"].system(cuda=None)

        assert [slurm.processes[f"job-{name}"].wait(60) == 0 for name in nodes] == [False, True, True]
        assert sorted(path.stem for path in folder.glob("*.ran")) == ["n2", "n3"]
        states = [slurm.state(name) for name in nodes]
    assert states[0].startswith("drain"), states
    assert "|gpuaccept: [reboot] gpu1 Inventory: lost at PCI" in states[0]
    assert [state.partition("|")[2] for state in states[1:]] == ["none", "none"]
