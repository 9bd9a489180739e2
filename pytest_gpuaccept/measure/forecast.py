"""Estimates of how long a run takes. The scheduler's queue is replayed with durations from the baseline's figures."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from pytest_gpuaccept.catalog.timing import BLOCK_SECONDS, BRIEF, Timing
from pytest_gpuaccept.measure.plan import Task
from pytest_gpuaccept.measure.scheduler import Queue
from pytest_gpuaccept.model.metrics import Better, Expected
from pytest_gpuaccept.rules.baseline import Baseline

START_SECONDS = 10.0
"""Importing torch and starting the first process on each device."""

_SHARE_OF_PEAK = 0.75
_UNKNOWN_STEP_SECONDS = 0.1
_CPU_SHARE = 0.1  # of a benchmark's set-up at full size


def timings(task: Task) -> Iterator[tuple[Expected, Timing]]:
    for metric in task.declared:
        if metric.timing and not task.metrics[metric.name].skip:
            yield task.metrics[metric.name], metric.timing


def step_seconds(metric: Expected, timing: Timing, baseline: Baseline) -> float:
    if (figure := baseline.find(metric.name)) and figure.value > 0:
        return timing.step(figure.value)
    if metric.peak:
        return timing.step(metric.peak * _SHARE_OF_PEAK ** (1 if metric.better is Better.HIGHER else -1))
    return _UNKNOWN_STEP_SECONDS if timing.long else BLOCK_SECONDS


def expected_seconds(task: Task, baseline: Baseline) -> float:
    if task.skip or task.blocked_by:
        return 0
    on_gpu = task.placement.device.is_gpu
    total = task.benchmark.setup_seconds * (1 if on_gpu else _CPU_SHARE) + task.lasts
    for metric, timing in timings(task):
        total += timing.times * (timing.policy if on_gpu else BRIEF).usual_seconds(
            step_seconds(metric, timing, baseline)
        )
    return total


def schedule(tasks: Iterable[Task], seconds: Callable[[Task], float]) -> float:
    """The seconds until the last task ends, if each takes ``seconds(task)``."""
    queue, now = Queue(), 0.0
    ends: dict[Task, float] = {}
    for task in tasks:
        queue.add(task)
    while queue.waiting or ends:
        ends.update({task: now + seconds(task) for task in queue.start()})
        first = min(ends, key=ends.__getitem__)
        now = ends.pop(first)
        queue.finish(first)
    return now


def whole_run(tasks: Iterable[Task], baseline: Baseline) -> float:
    running = [task for task in tasks if not task.skip]
    start = START_SECONDS if any(task.benchmark.process.uses_torch for task in running) else 1
    return start + schedule(running, lambda task: expected_seconds(task, baseline))


def remaining(
    waiting: Iterable[Task], running: Mapping[Task, float], seconds: Callable[[Task], float]
) -> float:
    """The seconds that are left of a run. ``running`` says how long each running task has taken so far."""
    return schedule([*running, *waiting], lambda task: max(0, seconds(task) - running.get(task, 0)))
