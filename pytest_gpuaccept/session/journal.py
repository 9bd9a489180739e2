"""A small file that says which load is running, so that the next run can tell what a node died under.

It is on the disk before a load starts, and is removed when the run ends in any orderly way.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.files.atomic import discard, write_durably
from pytest_gpuaccept.hardware.devices import Inventory
from pytest_gpuaccept.measure.plan import Task
from pytest_gpuaccept.model.findings import FAILED_TEST, Finding, Kind, Severity, error
from pytest_gpuaccept.model.metrics import Load, TaskKey
from pytest_gpuaccept.model.record import now
from pytest_gpuaccept.wording import some, time_span

HEARTBEAT_SECONDS = 5.0


class Phase(msgspec.Struct):
    """One benchmark that was running."""

    benchmark: str
    seconds: float
    """For how long it had run."""
    lasts: float
    """For how long it was set to run. 0 for work that has no set length."""
    targets: list[str]
    """All that the run had planned it on."""


class Entry(msgspec.Struct):
    """The file format. A key here is released: add keys, and never rename or remove one."""

    node: str
    boot: str
    cards: list[str]
    written: str
    phases: list[Phase]

    def is_of(self, inventory: Inventory) -> bool:
        """By its cards where they are known, since a container has a new name each time."""
        cards = {device.uuid for device in inventory.devices if device.uuid}
        return not cards.isdisjoint(self.cards) if cards and self.cards else self.node == inventory.node

    def has_rebooted(self, inventory: Inventory) -> bool:
        return bool(self.boot and inventory.boot_id) and self.boot != inventory.boot_id

    @property
    def in_words(self) -> str:
        if not self.phases:
            return "between two loads"
        names = some([phase.benchmark for phase in self.phases], 3)
        return f"in {names}, after about {time_span(max(phase.seconds for phase in self.phases))}"

    def death(self) -> Finding:
        """The finding that the node went down under this load."""
        load = tuple(Load(TaskKey(p.benchmark, t), p.lasts, False) for p in self.phases for t in p.targets)
        reason = f"the node went down {self.in_words}"
        finding = error("run", reason, FAILED_TEST, "node_died", headline=reason)
        evidence = {
            "seen": f"the run's last sign of life was at {self.written}, and the node has booted since"
        }
        tasks = tuple(each.task for each in load)
        return replace(finding, kind=Kind.VIOLATION, evidence=evidence, tasks=tasks, load=load)

    def warning(self, inventory: Inventory) -> Finding:
        """What there is to say where nothing stands against the node."""
        if self.has_rebooted(inventory):
            reason = f"the node went down during the last run, {self.in_words}"
            reason += "; this run has borne that load" if self.phases else ""
        else:
            reason = f"the last run was killed {self.in_words}"
            reason += "; the node stayed up" if self.boot and inventory.boot_id else ""
        finding = error("run", reason, FAILED_TEST, "unfinished", headline=reason)
        return replace(finding, severity=Severity.WARN)


def read_journal(path: Path) -> Entry | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Entry)
    except (OSError, ValueError):  # it is replaced whole, so no crash leaves a part of one
        return None


class Journal:
    """The journal of one run. The scheduler's threads share it."""

    def __init__(self, path: Path, inventory: Inventory, tasks: Iterable[Task]) -> None:
        self._path, self._inventory, self._planned = path, inventory, list(tasks)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._running: dict[Task, float] = {}
        self._listed: set[str] | None = None
        """The benchmarks that the file names. None until there is a file."""

    def _phases(self) -> Iterator[Phase]:
        oldest: dict[str, Task] = {}
        for task in self._running:
            oldest.setdefault(task.benchmark.key, task)
        for key, task in oldest.items():
            targets = {task.target, *(each.target for each in self._planned if each.benchmark.key == key)}
            seconds = round(time.monotonic() - self._running[task], 1)
            yield Phase(key, seconds, task.lasts, sorted(targets))

    def _write(self) -> None:
        if self._closed.is_set():
            return
        node, cards = self._inventory, [device.uuid for device in self._inventory.devices if device.uuid]
        entry = Entry(node.node, node.boot_id, cards, now(), list(self._phases()))
        self._listed = {phase.benchmark for phase in entry.phases}
        with suppress(InputError):  # a full disk shows again, and is told, at the end
            write_durably(self._path, msgspec.json.encode(entry), self._path.parent)

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with self._lock:
                self._write()

    @contextmanager
    def during(self, task: Task) -> Iterator[None]:
        """Around a task. A benchmark that starts on eight GPUs together waits for the disk once."""
        with self._lock:
            if task.loaded_parts:
                self._running[task] = time.monotonic()
                if self._listed is None:
                    threading.Thread(target=self._beat, name="journal", daemon=True).start()
                if task.benchmark.key not in (self._listed or ()):
                    self._write()
        try:
            yield
        finally:
            with self._lock:
                self._running.pop(task, None)

    def close(self) -> None:
        with self._lock:
            if self._listed is not None and not self._closed.is_set():
                discard(self._path)
            self._closed.set()
