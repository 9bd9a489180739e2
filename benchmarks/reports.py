"""What the outputs cost on large fleets, against `gpuaccept diagnose` without them.

python benchmarks/reports.py
"""

import json
import shutil
import subprocess
from itertools import islice

from simulation import DATA, GPUACCEPT, measured, noisy_fleet, scratch

SUPERBENCH = DATA / "superbench"
DIAGNOSE = [*GPUACCEPT, "diagnose"]


def against(shell, words, output, target=""):
    alone, alone_cpu, _ = measured(shell, *DIAGNOSE, *words)
    both, both_cpu, _ = measured(shell, *DIAGNOSE, *words, f"--output={output}")
    print(
        f"  with {output}: {both:.1f} s against {alone:.1f} s, {both / alone:.2f}x{target};"
        f" CPU {both_cpu:.1f} s against {alone_cpu:.1f} s, {both_cpu / alone_cpu:.2f}x;"
        f" {(shell.folder / output).stat().st_size / 1e6:.1f} MB",
        flush=True,
    )


def textfile(shell):
    healthy = json.loads((SUPERBENCH / "test_results.jsonl").read_text().splitlines()[1])
    with (shell.folder / "fleet.jsonl").open("w") as file:
        file.writelines(json.dumps(node) + "\n" for node, _ in noisy_fleet(healthy, 10_000))
    rules = [
        f"--gpu-rules={SUPERBENCH / 'test_rules.yaml'}",
        f"--gpu-baseline={SUPERBENCH / 'test_baseline.json'}",
    ]
    print("10,000 nodes with 462 metrics")
    against(shell, ["fleet.jsonl", *rules], "fleet.prom", " (target 3x)")
    if shutil.which("promtool"):
        with (shell.folder / "fleet.prom").open() as file:  # promtool would take gigabytes for all of it
            subprocess.run(
                ["promtool", "check", "metrics"], input="".join(islice(file, 300_000)), text=True, check=True
            )
        print("  promtool accepts its first 300,000 lines")


def page(shell):
    from browser import opened  # from tests/, which importing simulation has put on the path

    record = shell.gate("--gpu-baseline=a100").record
    (shell.folder / "nodes").mkdir()
    text = json.dumps({**record, "node": "NODE"})
    for number in range(1000):
        own = text.replace('"NODE"', f'"node-{number:04d}"').replace("-000000000000", f"-{number:012d}")
        (shell.folder / "nodes" / f"{number}.run.json").write_text(own)
    print("1,000 run records of eight simulated GPUs")
    against(shell, ["nodes", "--gpu-baseline=a100"], "page.html")
    with opened(shell.folder / "page.html") as shown:
        print(f"  drawn after {shown.seconds:.2f} s (target 2)")


if __name__ == "__main__":
    with scratch() as here:
        textfile(here)
    with scratch(8) as here:
        page(here)
