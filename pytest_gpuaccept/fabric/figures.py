"""The expected figure of each trial. Thousands of trials have the same few designs, so each is worked out once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_gpuaccept.fabric.expected import Expectation, expected_busbw
from pytest_gpuaccept.hardware.devices import GiB
from pytest_gpuaccept.model.fabric import Member, Trial
from pytest_gpuaccept.model.words import COLLECTIVES
from pytest_gpuaccept.wording import counted


def spoken(operation: str, ranks: int = 0) -> str:
    return COLLECTIVES.get(operation, operation) + (f" on {counted(ranks, 'GPU')} a node" if ranks else "")


class Figures:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = {member.node: member for member in members}
        designs: dict[Member, int] = {}
        self._design = {
            member.node: designs.setdefault(replace(member, node="", clique="", rails=()), len(designs))
            for member in members
        }
        self._known: dict[object, Expectation | None] = {}

    def expected(self, operation: str, trial: Trial, ranks: int = 0) -> Expectation | None:
        ranks, size = ranks or trial.ranks, trial.sizes.get(operation, GiB)
        key = (operation, trial.work, ranks, size, *map(self._design.get, trial.nodes))
        if key not in self._known:
            members = [self.members[node] for node in trial.nodes]
            self._known[key] = expected_busbw(operation, members, ranks, trial.work, size)
        return self._known[key]

    def typical(self, operation: str, trials: Iterable[Trial], ranks: int = 0) -> Expectation | None:
        """The median of the trials' expected figures, so that a node with slower ports than the rest is slow."""
        known = filter(None, (self.expected(operation, trial, ranks) for trial in trials))
        ordered = sorted(known, key=lambda expectation: expectation.value)
        return ordered[len(ordered) // 2] if ordered else None
