"""The bytes that `gpuaccept fleet --fabric quick` writes, and its own CPU time, for 200 and for 2,000 nodes.

python benchmarks/fleet_writes.py

The nodes have 8 GPUs and 8 rails, and answer at once. Their records hold no measurements, since a real record's
size would hide what grows faster than the fleet.
"""

import os
import time

from simulation import scratch


def main():
    from simulated.answering import (
        bytes_written,
    )  # from tests/, which importing simulation has put on the path

    written = {}
    with scratch() as shell:
        os.chdir(shell.folder)
        for count in (200, 2000):
            start = time.process_time()
            written[count] = bytes_written(count, "--fabric=quick", gpus=8)
            print(f"{count} nodes: {written[count] / 1e6:.1f} MB, {time.process_time() - start:.1f} s of CPU")
    print(f"ten times the nodes write {written[2000] / written[200]:.1f} times the bytes (target 12)")


if __name__ == "__main__":
    main()
