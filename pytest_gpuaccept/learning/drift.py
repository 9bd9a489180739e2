"""Comparing each node with its own earlier results, for ``--previous``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np

from pytest_gpuaccept.catalog.benchmark import Level
from pytest_gpuaccept.evaluate.expected import expected_metrics
from pytest_gpuaccept.learning.categories import categories
from pytest_gpuaccept.learning.lessons import criteria_for
from pytest_gpuaccept.measure.plan import declared_metrics
from pytest_gpuaccept.measure.traits import steady, traits
from pytest_gpuaccept.model.metrics import Expected
from pytest_gpuaccept.model.names import by_stem, contract, without_rank
from pytest_gpuaccept.model.table import Floats
from pytest_gpuaccept.readers.recorded import NodeResults, Recorded
from pytest_gpuaccept.rules.baseline import PLAIN
from pytest_gpuaccept.rules.checks import Check
from pytest_gpuaccept.rules.criteria import Criteria
from pytest_gpuaccept.rules.judge import seen
from pytest_gpuaccept.rules.operands import Operand
from pytest_gpuaccept.rules.prefilter import within
from pytest_gpuaccept.rules.rule import Reference, Rule

Pairs = list[tuple[NodeResults, NodeResults]]
"""Each node, now and earlier."""


def _suspect(
    rule: Rule, metric: Expected, before: Floats, after: Floats, nodes: Pairs
) -> Iterator[tuple[str, Check]]:
    """A check for each node whose value is not clearly as good as it was."""
    assert rule.criteria
    with np.errstate(all="ignore"):
        clear = np.isfinite(after) & (after > 0) & within(rule.criteria, seen(Operand(metric), after, before))
    for index in np.flatnonzero(~np.isnan(before) & ~clear).tolist():
        node, earlier = nodes[index]
        operand = Operand(metric, 1, float(before[index]), "its earlier result", earlier.place)
        yield node.node, Check(rule, metric.target, [operand])


def drift(now: Recorded, earlier: Recorded, tolerance: float, level: Level) -> dict[str, list[Check]]:
    """For each node that can be compared: checks on what may have got worse, or is no longer given."""
    expected, _ = expected_metrics(earlier.table.columns, PLAIN, None)
    beyond = {
        without_rank(name) for name, metric in declared_metrics(PLAIN, level=level).items() if metric.skip
    }
    places = {node.node: index for index, node in enumerate(earlier.nodes)}
    rows = [index for index, node in enumerate(now.nodes) if node.node in places]
    old_rows = [places[now.nodes[row].node] for row in rows]
    nodes = [(now.nodes[row], earlier.nodes[old]) for row, old in zip(rows, old_rows, strict=True)]
    spelt_now = {contract(name).name: name for name in now.table.columns}
    stems = {stem: names for stem, names in by_stem(earlier.table.columns).items() if traits(stem).speed}
    found, compared = defaultdict(list), np.zeros(len(nodes), bool)
    for stem, category in categories(steady(stems)).items():
        criteria = Criteria(criteria_for(traits(stem).better, tolerance))
        rule = Rule("earlier", "--tolerance", category, criteria, (), Reference.BASELINE, store=False)
        for old_name in stems[stem]:
            name = spelt_now.get(contract(old_name).name, old_name)
            if name in now.table.columns or contract(stem).name not in beyond:
                before = (
                    earlier.table.column(old_name)[old_rows] * contract(name).scale / contract(old_name).scale
                )
                before[~np.isfinite(before) | (before <= 0)] = np.nan
                compared |= ~np.isnan(before)
                about = traits(without_rank(name))
                metric = Expected(
                    name,
                    expected[old_name].target,
                    about.unit,
                    about.better,
                    code=about.code,
                    words=about.words,
                )
                for node, check in _suspect(rule, metric, before, now.table.column(name)[rows], nodes):
                    found[node].append(check)
    return {node.node: found[node.node] for node, _ in compress(nodes, compared)}
