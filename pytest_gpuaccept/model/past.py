"""What earlier runs know of a node's parts, beyond the findings of its last verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_gpuaccept.model.faults import Action
from pytest_gpuaccept.model.findings import Finding
from pytest_gpuaccept.model.parts import Part


@dataclass(frozen=True)
class Advised:
    """What was last advised for one fault of one part."""

    action: Action
    day: str
    followed: bool
    """Whether anything shows that it was done: the fault went away, the node restarted, or the part moved."""


@dataclass(frozen=True)
class Fitted:
    """The parts that a node had in its last run."""

    parts: Sequence[Part]
    gone: Sequence[Finding]
    """That run's findings on parts which had gone before it."""

    @classmethod
    def of(cls, parts: Sequence[Part], findings: Iterable[Finding]) -> "Fitted":
        return cls(parts, [replace(finding, waiver="") for finding in findings if finding.gone])


@dataclass(frozen=True)
class Past:
    wrong_results: Sequence[Finding] = ()
    """The lasting findings against the cards that are installed now, from whichever node they were in."""
    advised: Mapping[tuple[str, str], Advised] = field(default_factory=dict)
    """By the part's id and the fault code."""
    fitted: Fitted | None = None
