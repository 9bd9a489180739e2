"""Whether a new run has done what clears an earlier finding. ``carry_over.py`` has the table that this applies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from pytest_gpuaccept import __version__
from pytest_gpuaccept.catalog.registry import fault_type
from pytest_gpuaccept.hardware.devices import Inventory, is_gpu_label, is_port_label
from pytest_gpuaccept.model.faults import Lifetime
from pytest_gpuaccept.model.findings import Finding
from pytest_gpuaccept.model.metrics import Load, TaskKey
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.wording import some

_SLACK_SECONDS = 0.01  # a phase's share of a duration is rounded


def software_of(inventory: Inventory | None) -> str:
    """What must change before a pass can show that a wrong result was the software's."""
    return f"driver {inventory.driver}, torch {inventory.torch}, gpuaccept {__version__}" if inventory else ""


def is_in_own_load(finding: Finding) -> bool:
    """Whether the load itself found it, and not a health check after the load."""
    return bool(finding.load) and all(each.task in finding.tasks for each in finding.load)


def lasts_until(finding: Finding) -> str:
    """In words, what ends a lasting finding."""
    other = ", a whole run passes with another driver, torch or gpuaccept" if finding.software else ""
    return f"the card is replaced{other}, or a waiver covers it"


def _lasted(seconds: Mapping[TaskKey, float], load: Load) -> bool:
    return seconds.get(load.task, -1) >= load.seconds - _SLACK_SECONDS


def _names(tasks: Iterable[TaskKey]) -> str:
    return some([*dict.fromkeys(task.benchmark for task in tasks)], 3)


class NewRun:
    """What a run on the node has measured and loaded."""

    def __init__(self, node: Observation) -> None:
        assert node.coverage
        self._inventory, self._coverage = node.inventory, node.coverage
        self._measured = node.measurements or {}

    def stands_until(self, finding: Finding) -> str | None:
        """In words, what would clear an earlier finding. None if this run has done that."""
        if finding.lasting and finding.software in ("", software_of(self._inventory)):
            return lasts_until(finding)
        lasts = fault_type(finding.code).lifetime
        if (lasts is Lifetime.RUN and not finding.load) or not finding.tasks or finding.caused_by:
            return None  # this run looks for it again by itself
        if lasts is Lifetime.WHOLE_RUN:
            return self._whole_run(finding)
        if lasts is Lifetime.LOAD:
            return self._load_borne(finding)
        if finding.load and not is_in_own_load(finding):
            return self._loaded_again(finding) or self._read_again(finding)
        return self._measured_again(finding) or self._read_again(finding)

    def _passed(self, task: TaskKey) -> bool:
        return task in self._measured and self._measured[task].fault is None

    def _tested(self, task: TaskKey) -> bool:
        """Whether it has a new result, good or bad. An interrupt or a fault of the set-up is none."""
        if task not in self._measured:
            return False
        fault = self._measured[task].fault
        return fault is None or fault_type(fault.code).lifetime is not Lifetime.RUN

    def _has_borne(self, load: Iterable[Load]) -> bool:
        return all(_lasted(self._coverage.borne, each) for each in load)

    def _is_possible(self, task: TaskKey) -> bool:
        """False where its part was taken out, or it no longer applies. Disabling a load excuses nothing."""
        on_a_part = is_gpu_label(task.target) or is_port_label(task.target)
        if on_a_part and self._inventory and not self._inventory.part(task.target):
            return False
        return task not in self._coverage.dropped or task.benchmark in self._coverage.disabled

    def _owed(self, finding: Finding) -> Sequence[Load]:
        return [each for each in finding.load if self._is_possible(each.task)] or finding.load

    def _if_disabled(self, tasks: Iterable[TaskKey]) -> str:
        """No command with this run's baseline can clear a finding that needs what it disables."""
        names = _names(task for task in tasks if task.benchmark in self._coverage.disabled)
        return f"; this run leaves {names} off, so turn that on again for the rerun" if names else ""

    def _whole_run(self, finding: Finding) -> str | None:
        if self._coverage.whole and all(map(self._passed, finding.tasks)) and self._has_borne(finding.load):
            return None
        how = " for at least as long" if finding.load else ""
        until = f"a whole run repeats {_names(finding.tasks)}{how}, or the part is replaced"
        return until + self._if_disabled(finding.tasks)

    def _load_borne(self, finding: Finding) -> str | None:
        if self._has_borne(self._owed(finding)):
            return None
        until = f"one run bears {_names(finding.tasks)} to its end, for at least as long"
        return until + self._if_disabled(finding.tasks)

    def _loaded_again(self, finding: Finding) -> str | None:
        """A load that fails again counts, beside one that passes. It then rejects the node by itself."""
        check, owed = finding.tasks[0], self._owed(finding)
        again = (
            {each.task: each.seconds for each in self._measured[check].load} if self._passed(check) else {}
        )
        ran = self._tested if any(self._passed(each.task) for each in owed) else self._passed
        if not (short := [each.task for each in owed if not ran(each.task) or not _lasted(again, each)]):
            return None
        return f"one run loads it in the same way again: {_names(short)}{self._if_disabled(short)}"

    def _measured_again(self, finding: Finding) -> str | None:
        needed = [task for task in finding.tasks if task not in self._coverage.dropped]
        if not needed or (self._has_borne(finding.load) if finding.load else all(map(self._tested, needed))):
            return None
        return f"{_names(finding.tasks)} is measured again{', for at least as long' if finding.load else ''}"

    def _read_again(self, finding: Finding) -> str | None:
        """A check that could not read the signal, as without the right to the kernel log, has not seen it go."""
        for measurement in (self._measured[task] for task in finding.tasks if task in self._measured):
            if why := measurement.unchecked.get(finding.metric or ""):
                return f"it can be read again ({why})"
        return None
