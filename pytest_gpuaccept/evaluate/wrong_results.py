"""Deciding whether the card or the set-up is behind a wrong result. The node is rejected either way.

The code ``wrong_result`` rejects a card for as long as it is installed, so a finding keeps it only where nothing
else accounts for what the devices gave, at first and in the repeats.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pytest_gpuaccept.model.findings import SETUP, Finding
from pytest_gpuaccept.model.metrics import NODE, Measurement, TaskKey
from pytest_gpuaccept.model.names import without_rank
from pytest_gpuaccept.model.trials import Trial, repeats_of
from pytest_gpuaccept.wording import some

_CARD, _LONE_CARD, _SETUP, _UNCONFIRMED = (
    "wrong_result",
    "suspect_card",
    "wrong_by_setup",
    "unconfirmed_result",
)
_HARDWARE = {"model", "sm_count", "threads", "instruction_set"}
"""Conditions that give other bits, but that excuse no device which disagrees with itself or the host."""

_Ruling = tuple[str, str]
"""A fault code, and the reason for it in words."""


class _Trials:
    """What each device gave for the benchmark behind one finding."""

    def __init__(self, key: TaskKey, measurements: Mapping[TaskKey, Measurement]) -> None:
        first = {k.target: Trial.of(m) for k, m in measurements.items() if k.benchmark == key.benchmark}
        repeats = repeats_of(measurements[key])
        self.of_group = key.target == NODE
        self.repeats_wanted = repeats is not None
        self.repeats = {label: trial for label, trial in (repeats or {}).items() if not trial.failed}
        self.own, self.again = first.pop(key.target), self.repeats.pop(key.target, None)
        self.others = {label: trial for label, trial in first.items() if trial.values or not trial.failed}

    def of(self, label: str) -> list[Trial]:
        return [trials[label] for trials in (self.others, self.repeats) if label in trials]

    def unlike(self, labels: Iterable[str], ignored: Iterable[str] = ()) -> str:
        """In words, how this device's conditions differ from those of the others. Empty if any has the same."""
        own, said = self.own.conditions, ""
        for label in labels:
            theirs = self.of(label)[0].conditions
            names = sorted(n for n in (own.keys() & theirs.keys()) - set(ignored) if own[n] != theirs[n])
            if not names:
                return ""
            said = said or f"its {names[0]} is {own[names[0]]} where {label}'s is {theirs[names[0]]}"
        return said


def _alike(one: Trial, other: Trial) -> bool:
    """Whether both went wrong in the same operation or, where none is named, in the very same way."""
    if not (one.wrong and other.wrong):
        return False
    operation = one.evidence.get("operation")
    return operation == other.evidence.get("operation") if operation else one.wrong == other.wrong


def _of_failure(trials: _Trials, devices: int) -> _Ruling:
    """For a device that disagreed with itself or with the host."""
    own, again, labels = trials.own, trials.again, sorted({*trials.others, *trials.repeats})
    right = [label for label in labels if not any(trial.wrong for trial in trials.of(label))]
    alike = [label for label in labels if any(_alike(own, trial) for trial in trials.of(label))]
    confirmed = [label for label in right if label in trials.repeats]
    if alike and (len(alike) + 1 > devices / 2 or not (confirmed if trials.repeats else right)):
        return _SETUP, f"{some(alike, 3)} went wrong in the same way"
    if labels and not right:
        return _UNCONFIRMED, "no sibling got the same work right"
    if unlike := trials.unlike(right, _HARDWARE):
        return _SETUP, unlike
    itself = "" if again is None else "it was wrong again" if again.wrong else "it was right in a repeat"
    if right:
        sibling = f"{some(confirmed or right, 3)} got the same work right"
        return _CARD, ", and ".join(filter(None, [itself, sibling]))
    if "sms" in own.evidence:  # the other SMs ran the same software
        return _CARD, itself
    if again is None and not trials.of_group:
        return _LONE_CARD, "the work was not repeated, and no sibling rules out the software"
    if again and again.wrong and again.evidence == own.evidence:  # as a library's bug would be
        return _LONE_CARD, "a repeat was wrong in the same way, and no sibling rules out the software"
    return _CARD, itself


def _of_vote(trials: _Trials, metric: str, tie: bool) -> _Ruling | None:
    """For a device whose digest is not the others'. None if it is only tied with devices that proved unsteady."""
    own, again = trials.own.values.get(metric), trials.again
    rivals = [label for label, trial in trials.others.items() if trial.values.get(metric, own) != own]

    def unsteady(first: Trial, repeat: Trial | None) -> bool:
        return repeat is not None and bool(
            repeat.wrong or repeat.values.get(metric) != first.values.get(metric)
        )

    repeated = [label for label in rivals if label in trials.repeats]
    steady = [label for label in repeated if not unsteady(trials.others[label], trials.repeats[label])]
    changed = unsteady(trials.own, again)
    if unlike := trials.unlike(rivals, _HARDWARE if changed and steady else ()):
        return _SETUP, unlike
    if not trials.repeats_wanted:  # a record from before there were repeats
        return _UNCONFIRMED if tie else _CARD, ""
    if changed and steady:
        return _CARD, f"a repeat gave yet another result on it, and the same as before on {some(steady, 3)}"
    if again is None or not repeated:
        return _UNCONFIRMED, "the work was not repeated on it and on a sibling"
    if tie and not changed:
        if repeated == rivals and not steady:
            return None
        return _UNCONFIRMED, "each side gave its own result again, and neither has a majority"
    if twins := [label for label, trial in trials.others.items() if trial.values.get(metric) == own]:
        return _SETUP, f"{some(twins, 3)} gave the very same result, which two faulty cards would not"
    if winners := [label for label in steady if _backing(trials, metric, label) > 1]:
        return (
            _CARD,
            f"it lost the vote again in a repeat, where {some(winners, 3)} kept to the others' result",
        )
    if changed or any(trials.repeats[label].values.get(metric) == own for label in repeated):
        return _SETUP, f"the result of {some(repeated, 3)} changed in a repeat as well"
    return _UNCONFIRMED, f"{some(repeated, 3)} did not give the others' result in a repeat"


def _backing(trials: _Trials, metric: str, label: str) -> int:
    """How many devices first gave the same value as this one."""
    values = [trial.values.get(metric) for trial in trials.others.values()]
    return values.count(trials.others[label].values.get(metric))


def _ruled(finding: Finding, code: str, why: str) -> Finding:
    finding = replace(finding, code=code, category=SETUP if code == _SETUP else finding.category)
    if not why:
        return finding
    summary = finding.summary if code == _CARD else f"{finding.summary}; {why}"
    return replace(finding, summary=summary, evidence={**finding.evidence, "cause": why})


def with_cause(finding: Finding, measurements: Mapping[TaskKey, Measurement], devices: int) -> list[Finding]:
    """A failed task's finding or a lost vote's, with the fault code that the evidence bears out.

    Nothing is returned only for the steady side of a tie. The other side's finding then rejects the node.
    """
    key = finding.tasks[0] if len(finding.tasks) == 1 else None
    if finding.code not in (_CARD, _UNCONFIRMED) or key is None or key not in measurements:
        return [finding]
    trials = _Trials(key, measurements)
    ruling: _Ruling | None
    if trials.own.conditions.get("mps"):
        ruling = _SETUP, "it ran under MPS, where other clients can change its results"
    elif finding.metric:
        ruling = _of_vote(trials, without_rank(finding.metric), tie=finding.code == _UNCONFIRMED)
    else:
        ruling = _of_failure(trials, devices)
    return [_ruled(finding, *ruling)] if ruling else []
