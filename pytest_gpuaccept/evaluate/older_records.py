"""Giving the burn-in of an earlier release's record its length, so that a shorter one clears none of its findings."""

from __future__ import annotations

import math
from dataclasses import replace

from pytest_gpuaccept.catalog.registry import declarations
from pytest_gpuaccept.evaluate.carry_over import lifetime
from pytest_gpuaccept.model.faults import Lifetime
from pytest_gpuaccept.model.findings import Finding
from pytest_gpuaccept.model.metrics import Load, TaskKey
from pytest_gpuaccept.model.record import Record
from pytest_gpuaccept.model.verdict import Verdict

_BURN_IN = "burn-in"


def _seconds(record: Record) -> float:
    """As the checks after it noted, or else as it measured. A record that only carried its finding has neither."""
    loads = (each for measurement in record.measurements.values() for each in measurement.load)
    noted = (each.seconds for each in loads if each.task.benchmark == _BURN_IN)
    measured = (
        math.floor(reading.value)
        for measurement in record.measurements.values()
        for name, reading in measurement.readings.items()
        if name.startswith(f"{_BURN_IN}/seconds:") and math.isfinite(reading.value)
    )
    default: float = declarations()[_BURN_IN].benchmark.settings["seconds"]
    return max(noted, default=0) or max(measured, default=0) or default


def with_burn_in_length(record: Record, verdict: Verdict) -> Verdict:
    """Those releases noted no load for what the burn-in found itself, and the first noted no length at all."""
    if record.run:
        return verdict
    seconds = _seconds(record)

    def lasting(task: TaskKey) -> Load:
        return Load(task, seconds, False)

    def timed(finding: Finding) -> Finding:
        if finding.load:
            load = (
                lasting(e.task) if e.task.benchmark == _BURN_IN and not e.seconds else e for e in finding.load
            )
            return replace(finding, load=tuple(load))
        own = [task.benchmark for task in finding.tasks] == [_BURN_IN]
        if own and lifetime(finding.code) is not Lifetime.RUN:
            return replace(finding, load=(lasting(finding.tasks[0]),))
        return finding

    return replace(verdict, findings=[timed(finding) for finding in verdict.findings])
