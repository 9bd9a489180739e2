"""The time of each level on eight A100s with eight ports. It is a model: nothing is measured.

The plan, the queue and the sampler are the real ones. A step takes what the contract's healthy node
recorded, else what the baseline's figure or peak gives, with 1% noise. The other costs are stated below
and in each benchmark's ``setup_seconds``.

    python benchmarks/modelled_time.py
"""

import json
import math
import os
import random
from contextlib import closing

from simulation import DATA, scratch

from pytest_gpuaccept.catalog.benchmark import Level
from pytest_gpuaccept.catalog.timing import BLOCK_SECONDS
from pytest_gpuaccept.measure import forecast
from pytest_gpuaccept.measure.sampling import collect
from pytest_gpuaccept.session.opening import open_session
from pytest_gpuaccept.session.options import RunOptions

START = forecast.START_SECONDS  # pytest, importing torch, and CUDA's start on eight GPUs at once
SLOWER_SETUP = 1.25  # set-up times were taken on an H100


def seconds(task, recorded, baseline, chance):
    total = task.benchmark.setup_seconds * SLOWER_SETUP + task.lasts
    for metric, timing in forecast.timings(task):
        value = recorded.get(metric.name)
        step = timing.step(value) if value else forecast.step_seconds(metric, timing, baseline)
        block, taken = step * math.ceil(BLOCK_SECONDS / step) if step else BLOCK_SECONDS, []

        def take(block=block, taken=taken):
            taken.append(block * chance.gauss(1, 0.01))
            return taken[-1]

        for _ in range(timing.times):
            collect(take, timing.policy)
        total += sum(taken) + 2 * step * timing.times
    return total


def modelled(level, recorded):
    chance = random.Random(0)
    with closing(open_session(RunOptions("a100.yaml", level=level), dry=True)) as session:
        tasks = [task for task in session.plan.tasks.values() if not task.skip]
        total = START + forecast.schedule(
            tasks, lambda task: seconds(task, recorded, session.plan.baseline, chance)
        )
        return total, session.forecast(level)


if __name__ == "__main__":
    recorded = json.loads((DATA / "contract" / "diagnosis_summary.json").read_text())[1]
    with scratch(gpus=8) as shell:
        os.environ.update(shell.node.env)
        for level, target in ((Level.QUICK, 60), (Level.STANDARD, 390)):
            total, listed = modelled(level, recorded)
            print(
                f"{level}: {total:.0f} s modelled (target {target} s); `gpuaccept list` says {listed:.0f} s"
            )
