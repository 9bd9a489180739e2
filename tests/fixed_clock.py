"""A clock that moves only when a chosen operation runs, so that a workload's figures are known exactly.

It replaces the host's clock and nothing above it. The product still counts its own steps and samples, and a
step that does more or fewer operations than its figure assumes gives another figure.
"""

import pkgutil
import threading
import time
from collections import defaultdict

import pytest

SLOWEST_RANK = 1


class FixedClock:
    def __init__(self, monkeypatch):
        self._monkeypatch, self._lock, self._nanoseconds = monkeypatch, threading.Lock(), 0
        self.shapes = defaultdict(set)
        """For each charged function, the shapes of the arrays that it was called with."""
        monkeypatch.setattr(time, "perf_counter", self.now)
        monkeypatch.setattr(time, "monotonic", self.now)

    def now(self):
        return self._nanoseconds / 1e9

    def advance(self, milliseconds):
        with self._lock:
            self._nanoseconds += round(milliseconds * 1e6)

    def charge(self, name, milliseconds):
        """Make each call of a function take that long. A callable is given the call's arguments."""
        real = pkgutil.resolve_name(name)

        def charged(*arguments, **options):
            self.shapes[name].add(tuple(tuple(a.shape) for a in arguments if hasattr(a, "shape")))
            self.advance(milliseconds(*arguments) if callable(milliseconds) else milliseconds)
            return real(*arguments, **options)

        self._monkeypatch.setattr(name, charged)


def on_rank(work, costs, run, **settings):
    """One rank's work. ``costs`` are the slowest rank's milliseconds, and the others take half as long."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        clock = FixedClock(monkeypatch)
        for name, milliseconds in costs.items():
            clock.charge(name, milliseconds if run.rank == SLOWEST_RANK else milliseconds / 2)
        work(run, **settings)
    run.details["shapes"] = dict(clock.shapes)
