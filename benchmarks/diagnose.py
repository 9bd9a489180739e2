"""`gpuaccept diagnose` on large fleets, against what the standard library needs to copy the same file.

python benchmarks/diagnose.py
"""

import json
from statistics import median

from simulation import DATA, GPUACCEPT, measured, noisy_fleet, scratch

COPY = """
import json, sys
with open(sys.argv[1]) as lines, open("copy.json", "w") as copy:
    copy.write(json.dumps([json.loads(line) for line in lines], indent=4))
"""
SUPERBENCH = DATA / "superbench"
JUDGED_BY = {
    "SuperBench's test rules": [
        f"--gpu-rules={SUPERBENCH / 'test_rules.yaml'}",
        f"--gpu-baseline={SUPERBENCH / 'test_baseline.json'}",
    ],
    "a learned baseline, with a rule on every metric": ["--gpu-baseline=learned.yaml"],
    "a100.yaml, under which all lack what SuperBench does not measure": ["--gpu-baseline=a100.yaml"],
}


def main(shell):
    from browser import opened  # from tests/, which importing simulation has put on the path

    healthy = json.loads((SUPERBENCH / "test_results.jsonl").read_text().splitlines()[1])
    for count in (1000, 10_000):
        with (shell.folder / f"{count}.jsonl").open("w") as file:
            file.writelines(json.dumps(node) + "\n" for node, _ in noisy_fleet(healthy, count))
    assert shell.gpuaccept("baseline", "1000.jsonl", "--output=learned.yaml").status == 0
    for name, options in JUDGED_BY.items():
        diagnose = [*GPUACCEPT, "diagnose", *options]
        turns = [
            (measured(shell, "-c", COPY, "1000.jsonl")[0], measured(shell, *diagnose, "1000.jsonl")[0])
            for _ in range(7)
        ]
        copy, ours = map(median, zip(*turns, strict=True))
        large, _, megabytes = measured(shell, *diagnose, "10000.jsonl")
        print(name)
        print(f"  1,000 nodes: {ours:.2f} s against {copy:.2f} s, {ours / copy:.2f}x (target 1.3x)")
        print(
            f"  10,000 nodes: {large:.1f} s, {large / ours:.1f}x (target 11x), {megabytes:.0f} MB (target 300)"
        )
        measured(shell, *diagnose, "1000.jsonl", "--output=page.html")
        with opened(shell.folder / "page.html") as page:
            size = (shell.folder / "page.html").stat().st_size / 1e6
            print(f"  page: {size:.2f} MB (target 5), drawn after {page.seconds:.2f} s (target 2)")


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
