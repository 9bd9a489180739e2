"""The vote on digests across a fleet, among nodes with the same model and software.

A node has one vote: the digest that most of its devices gave. So a GPU with no siblings is still checked.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.evaluate.own_step import differing_tensor
from pytest_gpuaccept.measure.traits import traits
from pytest_gpuaccept.model import step
from pytest_gpuaccept.model.findings import CORRUPTION, SETUP, Finding, Kind, Needs, Severity, error
from pytest_gpuaccept.model.metrics import NODE, Better, Measurement, TaskKey
from pytest_gpuaccept.model.names import split_rank
from pytest_gpuaccept.model.table import Floats
from pytest_gpuaccept.model.trials import Trial
from pytest_gpuaccept.readers.recorded import UNLIKE_FLEET, NodeResults, Recorded
from pytest_gpuaccept.readers.run_record import read_record
from pytest_gpuaccept.wording import counted, some

RULE = "fleet_vote"


@dataclass(frozen=True)
class _Loss:
    """One node's digest that the other nodes do not bear out."""

    stem: str
    rank: int | None
    """The device that gave it, if the node has no other that did."""
    code: str
    """The fault type, which says whose fault it is."""
    digest: float
    usual: float
    witness: int
    """The row of a node that has the usual digest."""
    tally: str

    @property
    def words(self) -> str:
        return traits(self.stem).words or self.stem


def _digest_names(recorded: Recorded) -> dict[str, list[str]]:
    """The columns that hold each device's digest, by their name without the rank."""
    names = defaultdict(list)
    for name in recorded.table.columns:
        names[split_rank(name)[0]].append(name)
    return {stem: own for stem, own in names.items() if traits(stem).better is Better.SAME}


def _electorates(nodes: Sequence[NodeResults], benchmark: str) -> list[list[int]]:
    """The rows of nodes that did the same work with the same model and software."""
    rows = defaultdict(list)
    for row, node in enumerate(nodes):
        if node.setup and (arithmetic := node.makeup.arithmetic):
            # The step's file has another path on each node, so its content stands for it.
            work = node.makeup.step if benchmark == step.NAME else str(node.setup.settings.get(benchmark))
            if work:
                rows[arithmetic, work].append(row)
    return [own for own in rows.values() if len(own) > 1]


def _ballot(digests: Floats) -> tuple[float, int] | None:
    """The digest that most of a node's devices gave, and how many did. A node that is split has no vote."""
    counts = Counter(digests[np.isfinite(digests)].tolist())
    return next(((digest, n) for digest, n in counts.items() if 2 * n > counts.total()), None)


def _fault_code(cards: int, decided: bool, most_cards: int, voters: int) -> str:
    """Whose fault a digest is that so many ``cards`` gave. ``most_cards`` gave the best backed one."""
    if cards > 1:  # two cards do not go wrong in the same bits
        return "unlike_results" if decided else UNLIKE_FLEET
    if most_cards > 1:
        return "outvoted"
    return "split_vote" if voters == 2 else UNLIKE_FLEET


def _losses(recorded: Recorded, stem: str, names: list[str], rows: list[int]) -> Iterator[tuple[int, _Loss]]:
    table = recorded.table
    digests = np.column_stack([table.column(name)[rows] for name in names])
    given = digests[np.isfinite(digests)]
    if not len(given) or given.min() == given.max():
        return
    ballots = {index: ballot for index, own in enumerate(digests) if (ballot := _ballot(own))}
    votes, cards = Counter[float](), Counter[float]()
    for digest, count in ballots.values():
        votes[digest] += 1
        cards[digest] += count
    if len(votes) < 2:
        return
    ranking = sorted(votes, key=lambda digest: (-votes[digest], -cards[digest], digest))
    if stem == f"{step.NAME}/{step.DIGEST}":
        unrepeated = (table.column(name.replace(step.DIGEST, step.UNREPEATED))[rows] for name in names)
        # Each such node has warned that the step is not deterministic. It is, if most nodes agree on it.
        if any((column > 0).any() for column in unrepeated) and 2 * votes[ranking[0]] <= len(rows):
            return
    decided, most_cards = 2 * votes[ranking[0]] > len(ballots), max(cards.values())
    witnesses = {digest: rows[index] for index, (digest, _) in ballots.items()}
    for index, (digest, count) in ballots.items():
        if decided and digest == ranking[0]:
            continue
        usual = ranking[1] if digest == ranking[0] else ranking[0]
        rank = split_rank(names[int(np.argmax(digests[index] == digest))])[1] if count == 1 else None
        code = _fault_code(cards[digest], decided, most_cards, len(ballots))
        tally = f"{votes[usual]} of {counted(len(ballots), 'like node')}"
        yield rows[index], _Loss(stem, rank, code, digest, usual, witnesses[usual], tally)


def _measurements(node: NodeResults) -> Mapping[TaskKey, Measurement]:
    """From its whole record, which is read only for a node that has lost a vote and for its witness."""
    with suppress(InputError):
        if node.stated and node.stated.record:
            return read_record(node.stated.record)[0].measurements
    return {}


def _step_run(node: NodeResults, digest: float) -> Measurement | None:
    for key, measurement in _measurements(node).items():
        if key.benchmark == step.NAME and digest in (r.value for r in measurement.readings.values()):
            return measurement
    return None


def _ran_under_mps(node: NodeResults) -> bool:
    return any(Trial.of(measurement).conditions.get("mps") for measurement in _measurements(node).values())


def _finding(recorded: Recorded, node: NodeResults, losses: list[_Loss]) -> Finding:
    first, witness = losses[0], recorded.nodes[losses[0].witness]
    assert node.setup
    if under_mps := first.code == "outvoted" and _ran_under_mps(node):
        first = replace(first, code="unlike_results")
    of_card = first.code in ("outvoted", "split_vote")
    target = next((d.label for d in node.setup.inventory.devices if of_card and d.index == first.rank), NODE)
    voted = {loss.stem.partition("/")[0] for loss in losses}
    work = some([loss.words for loss in losses], 3)
    summary = f"another result of {work} than {first.tally}, from the same work and software"
    if not of_card:
        summary += "; it ran under MPS" if under_mps else "; no one card accounts for that"
    for loss in (loss for loss in losses if loss.stem.startswith(f"{step.NAME}/")):
        runs = _step_run(node, loss.digest), _step_run(recorded.nodes[loss.witness], loss.usual)
        if tensor := differing_tensor(*runs):
            summary += f"; the first to differ is {tensor}"
    evidence = {
        "measured": "; ".join(f"{loss.stem} = {loss.digest:.0f}" for loss in losses),
        "limit": f"{'; '.join(f'{loss.usual:.0f}' for loss in losses)} (the vote, as on {witness.node})",
    }
    reason = f"{' '.join(loss.stem for loss in losses)} unlike the fleet's"
    finding = error(f"{RULE}:{target}", reason, CORRUPTION if of_card else SETUP, first.code, target)
    return replace(
        finding,
        headline=f"{target}: {summary}" if of_card else summary,
        summary=summary,
        evidence=evidence,
        kind=Kind.VIOLATION,
        severity=Severity.WARN if first.code == UNLIKE_FLEET else Severity.REJECT,
        rule=RULE,
        tasks=tuple(key for key in _measurements(node) if key.target == target and key.benchmark in voted),
        needs=Needs(digests=tuple((loss.stem, loss.usual) for loss in losses)) if of_card else None,
        part_id=node.makeup.parts.get(target, ("", ""))[0],
    )


def votes_won(recorded: Recorded) -> dict[str, frozenset[str]]:
    """For each node that has an open fault from a vote: the digests on which most like nodes now agree with it."""
    stated = ((row, node.stated) for row, node in enumerate(recorded.nodes) if node.stated)
    asked = {
        row
        for row, v in stated
        if any(f.carried and f.needs and f.needs.digests for f in (*v.findings, *v.waived))
    }
    won = defaultdict(set)
    for stem, names in _digest_names(recorded).items() if asked else ():
        for rows in _electorates(recorded.nodes, stem.partition("/")[0]):
            digests = np.column_stack([recorded.table.column(name)[rows] for name in names])
            ballots = {
                row: ballot[0] for row, own in zip(rows, digests, strict=True) if (ballot := _ballot(own))
            }
            votes = Counter(ballots.values())
            for row in asked & ballots.keys():
                if 2 * votes[ballots[row]] > max(2, len(ballots)):
                    won[recorded.nodes[row].node].add(stem)
    return {node: frozenset(stems) for node, stems in won.items()}


def fleet_vote(recorded: Recorded) -> dict[str, list[Finding]]:
    """The findings by node, apart from those that a node's record already has."""
    nodes = recorded.nodes
    if sum(bool(node.makeup.arithmetic) for node in nodes) < 2:
        return {}
    lost: dict[tuple[int, str, int | None], list[_Loss]] = defaultdict(list)
    electorates: dict[str, list[list[int]]] = {}
    for stem, names in _digest_names(recorded).items():
        if (benchmark := stem.partition("/")[0]) not in electorates:
            electorates[benchmark] = _electorates(nodes, benchmark)
        for rows in electorates[benchmark]:
            for row, loss in _losses(recorded, stem, names, rows):
                lost[row, loss.code, loss.rank].append(loss)
    found = defaultdict(list)
    for (row, *_), losses in lost.items():
        node = nodes[row]
        finding = _finding(recorded, node, losses)
        stored = (*node.stated.findings, *node.stated.waived) if node.stated else ()
        if all(each.carried or (each.target, each.key) != (finding.target, finding.key) for each in stored):
            found[node.node].append(finding)
    return dict(found)
