"""What the scripts here share: the tests' simulated node, in a scratch folder."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulated.fleets import noisy_fleet
from simulated.node import Node, build_library
from support import DATA, Shell

__all__ = ["DATA", "GPUACCEPT", "measured", "noisy_fleet", "scratch", "timed"]
GPUACCEPT = ("-m", "pytest_gpuaccept")


@contextmanager
def scratch(gpus=0):
    """A shell on that many simulated A100s and as many ports, or with none on this machine."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "work").mkdir()
        node = Node(root / "node", build_library(root)).build(gpus).infiniband(gpus) if gpus else None
        yield Shell(root / "work", node)


def measured(shell, *words, statuses=(0, 1)):
    """The seconds, the CPU's seconds and the peak megabytes of Python with these arguments."""
    start, command = time.perf_counter(), [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, cwd=shell.folder, env=shell.env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in statuses
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def timed(command, times=5, statuses=(0,)):
    """The median wall time of a command that must succeed."""
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        ran = command()
        seconds.append(time.perf_counter() - start)
        assert ran.status in statuses, ran
    return median(seconds)
