"""Two sets of results side by side: the nodes that are in both, and their speeds and times."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pytest_gpuaccept.measure.traits import Traits, traits
from pytest_gpuaccept.model.names import contract, for_any_port, without_rank
from pytest_gpuaccept.model.table import Floats, Table
from pytest_gpuaccept.readers.recorded import NodeResults, Recorded


@dataclass(frozen=True)
class Pair:
    """One node, before and after."""

    before: NodeResults
    after: NodeResults
    rows: tuple[int, int]
    """Its place in each of the two tables."""

    @cached_property
    def changed(self) -> dict[str, tuple[str, str]]:
        """Each version that both runs state and that differs, as it was and as it is."""
        old, new = self.before.makeup.versions, self.after.makeup.versions
        return {name: (old[name], now) for name, now in new.items() if old.get(name, now) != now}

    @property
    def has_versions(self) -> bool:
        return not self.before.makeup.versions.keys().isdisjoint(self.after.makeup.versions)

    @property
    def same_model(self) -> bool:
        """True where a side does not say."""
        return len({self.before.makeup.model, self.after.makeup.model} - {""}) < 2


@dataclass(frozen=True)
class Figures:
    """One metric on like nodes: a row for each node, and a column for each rank or port."""

    stem: str
    names: Sequence[str]
    """The columns' names in the contract, whose unit the values have too."""
    traits: Traits
    before: Floats
    after: Floats


def _is_renamed(before: NodeResults, after: NodeResults) -> bool:
    """Whether two lone nodes of different names are one: they share a GPU, or only their files name them."""
    old, new = ({uuid for uuid, _ in node.makeup.parts.values()} for node in (before, after))
    return bool(old & new) or all(node.node == Path(node.place).stem for node in (before, after))


def pairs(before: Recorded, after: Recorded) -> list[Pair]:
    if len(before.nodes) == len(after.nodes) == 1 and _is_renamed(before.nodes[0], after.nodes[0]):
        return [Pair(before.nodes[0], after.nodes[0], (0, 0))]
    old = {node.node: row for row, node in enumerate(before.nodes)}
    return [
        Pair(before.nodes[old[node.node]], node, (old[node.node], row))
        for row, node in enumerate(after.nodes)
        if node.node in old
    ]


def by_model(nodes: Sequence[Pair]) -> dict[str, list[Pair]]:
    """The nodes of each model, without those whose model has changed."""
    groups = defaultdict(list)
    for pair in nodes:
        if pair.same_model:
            groups[pair.after.makeup.model or pair.before.makeup.model].append(pair)
    return groups


def _values(table: Table, names: Sequence[str], rows: Sequence[int], spelt: dict[str, str]) -> Floats:
    own, index = (spelt.get(name, name) for name in names), np.array(rows)
    return np.array([table.column(name)[index] / contract(name).scale for name in own]).T


def figures(before: Recorded, after: Recorded, nodes: Sequence[Pair]) -> Iterator[Figures]:
    """Each speed or time that either side has. A value that a node lacks is NaN."""
    old, new = ({contract(name).name: name for name in side.table.columns} for side in (before, after))
    stems = defaultdict(list)
    for name in {**old, **new}:
        stems[for_any_port(name) or without_rank(name)].append(name)
    old_rows, new_rows = zip(*(pair.rows for pair in nodes), strict=True)
    for stem, names in stems.items():
        if (about := traits(without_rank(names[0]))).speed:
            earlier = _values(before.table, names, old_rows, old)
            yield Figures(stem, names, about, earlier, _values(after.table, names, new_rows, new))
