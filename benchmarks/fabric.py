"""How many faults the fabric scan names on simulated fabrics, how many good nodes it blames, and in how many rounds.

Usage: python benchmarks/fabric.py [NODES...]. The noise is that of a real cluster's pairs, from ../shared/data.
"""

import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from simulated.fabric import Fabric, is_named, real_noise, some_faults  # noqa: E402

SUMMARY = ROOT.parent / "shared/data/measured/h100-cluster/pairs-uniform/summary.csv"
FABRICS = {64: 120, 1024: 12, 4096: 4}
ROUND_SECONDS = 60
"""An assumption for starting the ranks, NCCL's set-up and the work. No real fabric has been timed."""


def row(count: int, noise: tuple[float, ...]) -> bool:
    faults = named = good = blamed = rejected = 0
    healthy, faulty, seconds = [], [], []
    for seed in range(FABRICS.get(count, 4)):
        # With and without a topology, and with and without a figure from the ports.
        design = {
            "domain": min(32, count // 4) * (seed % 2),
            "ports": seed % 4 < 2,
            "noise": noise,
            "seed": seed,
        }
        fabrics = [Fabric(count, some_faults(count, 0.01 if seed % 3 == 2 else 0.02, seed), **design)]
        fabrics += [Fabric(count, **design)] if seed < max(2, FABRICS.get(count, 4) // 3) else []
        for fabric in fabrics:
            started = time.process_time()
            found = fabric.scan().blamed
            seconds.append((time.process_time() - started) / len(fabric.rounds))
            (faulty if fabric.faults else healthy).append(fabric)
            faults, good = faults + len(fabric.faults), good + count - len(fabric.faults)
            named += sum(is_named(fault, found.get(index, ())) for index, fault in fabric.faults.items())
            blamed += len(found.keys() - fabric.faults.keys())
            rejected += bool(fabric.causes)
    rounds = [max(fabric.network_rounds for fabric in own) for own in (healthy, faulty)]
    minutes = [max(len(fabric.rounds) for fabric in own) * ROUND_SECONDS / 60 for own in (healthy, faulty)]
    print(
        f"| {count:,} | {len(healthy)}, {len(faulty)} | {named} of {faults} | {blamed} of {good:,} | {rejected} |"
        f" {rounds[0]}, {rounds[1]} | {minutes[0]:.0f}, {minutes[1]:.0f} min | {sum(seconds) / len(seconds):.3f} s |",
        flush=True,
    )
    return named >= 0.99 * faults and blamed <= 0.001 * good and rounds[0] <= 6 and rounds[1] <= 16


if __name__ == "__main__":
    print(
        "| nodes | fabrics: healthy, faulty | faults named | good nodes blamed | clusters not accepted |"
        " most rounds: healthy, faulty | modelled time | CPU a round |\n" + "|---" * 8 + "|"
    )
    met = [row(count, real_noise(SUMMARY)) for count in [int(word) for word in sys.argv[1:]] or FABRICS]
    sys.exit(0 if all(met) else 1)
