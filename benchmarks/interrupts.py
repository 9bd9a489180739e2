"""How long a gate takes to end after SIGTERM, SIGHUP or Ctrl-C, on a busy machine.

python benchmarks/interrupts.py [COUNT]

Each gate is a new Python with real children, on two simulated GPUs, one of whose loads never ends. As many gates run
at once as there are cores, and one more. A gate that misses the target is aborted, and its threads' stacks are printed.
"""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from simulation import scratch
from support import eventually

TARGET_SECONDS = 5
SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
CORES = len(os.sched_getaffinity(0))


def interrupt(seed):
    """The seconds from the signal to the gate's end, and whether it ended in order."""
    chance = random.Random(seed)
    with scratch(gpus=2) as shell:
        shell.node.during("mem-bw", "gpu0", wait_for="never")
        gate = shell.start_gate("--gpu-baseline=a100.yaml", "--gpu-level=quick")
        assert eventually(shell.node.ran)
        time.sleep(chance.uniform(0, 0.3))  # while loads start and end, and pytest runs their items
        start = time.perf_counter()
        gate.send_signal(chance.choice(SIGNALS))
        try:
            gate.communicate(timeout=TARGET_SECONDS)
        except subprocess.TimeoutExpired:
            gate.send_signal(signal.SIGABRT)
        seconds, ran = time.perf_counter() - start, shell.finish(gate)
        orderly = (ran.status, ran.accepted) == (2, False) and "interrupted" in ran.details
        if not orderly:
            print(f"interrupt {seed} gave exit {ran.status} after {seconds:.1f} s:\n{ran.output}", flush=True)
        return seconds, orderly


def main(count=200):
    with ThreadPoolExecutor(CORES + 1) as gates:
        seconds, orderly = zip(*gates.map(interrupt, range(count)), strict=True)
    print(f"{sum(orderly)} of {count} interrupts ended the gate in order within {TARGET_SECONDS} s")
    print(f"median {median(seconds):.2f} s, longest {max(seconds):.2f} s")
    print(f"load average {os.getloadavg()[0]:.1f} on {CORES} cores")
    return not all(orderly)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
