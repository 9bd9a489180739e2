"""``evaluate``: the one function that makes a verdict."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

from pytest_gpuaccept.evaluate.assessment import Assessment
from pytest_gpuaccept.evaluate.carry_over import joined, remembered, standing, still_from_load, with_lasting
from pytest_gpuaccept.evaluate.causes import causes, most_drastic_first
from pytest_gpuaccept.evaluate.checklist import Checklist
from pytest_gpuaccept.evaluate.escalation import escalated
from pytest_gpuaccept.evaluate.gone_parts import gone_parts
from pytest_gpuaccept.evaluate.shared_change import attributed
from pytest_gpuaccept.evaluate.waiving import waive
from pytest_gpuaccept.model.findings import FAILED_TEST, Finding, Severity, distinct, error, untested
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.model.record import Record
from pytest_gpuaccept.model.verdict import Cause, Verdict

Passes = Set[tuple[str, str]]
"""Each (target, category) in which a check passed."""

NO_RULE = replace(
    error("rules", "no rule applies to these results", FAILED_TEST, "missing_value"), by_rule=True
)


def _rejects(findings: list[Finding]) -> bool:
    return any(finding.severity is Severity.REJECT for finding in findings)


def _gave_nothing(node: Observation, found: list[Finding]) -> bool:
    """A recorded node that gave nothing, and says why, needs no list of all that is missing."""
    return not node.coverage and _rejects(found) and all(value is None for value in node.metrics.values())


def _lack_of_evidence(checks: Checklist | None, passed: Passes, earlier: Verdict | None) -> Sequence[Finding]:
    """What still keeps a node from being accepted when nothing was found against it."""
    if checks is None:
        return [] if earlier else [NO_RULE]
    if checks.excerpt and checks.excerpt.subset:  # it is never accepted, and says itself what was judged
        return []
    return checks.lacks if passed or checks.compared else [NO_RULE]


def _with_passes_of_run(node: Observation, passed: Passes) -> Passes:
    """Add each task that ran, and what passed without a rule. Rows of a table go on sharing their set."""
    if not node.passed and not node.measurements:
        return passed
    return {*passed, *node.passed, *((key.target, FAILED_TEST) for key in node.measurements or ())}


def _with_kept(found: list[Finding], kept: Sequence[Finding]) -> list[Finding]:
    """What is found again is listed once, and lasts as long as it did before."""
    by_part = {(finding.detail, finding.part_id): finding for finding in kept}
    again = {(finding.detail, finding.part_id) for finding in found}
    details = {finding.detail for finding in found}

    def is_found_again(finding: Finding) -> bool:
        """Another card may have the same fault in its old slot."""
        return (finding.detail, finding.part_id) in again if finding.part_id else finding.detail in details

    found = [joined(f, old) if (old := by_part.get((f.detail, f.part_id))) else f for f in found]
    return found + [finding for finding in kept if not is_found_again(finding)]


def _causes(findings: list[Finding], node: Observation, earlier: Verdict | None, anew: bool) -> list[Cause]:
    found = causes(findings, node, earlier, anew)
    if not node.past.advised:
        return found
    fresh = {finding.detail for finding in findings if not finding.carried}
    return most_drastic_first(escalated(cause, found, node, fresh) for cause in found)


def evaluate(node: Observation, checks: Checklist | None, earlier: Verdict | None = None) -> Verdict:
    """Judge one node. Live runs, replays, ``check`` and ``fleet`` all get their verdicts here.

    ``earlier`` is the verdict of the node's last run or, in a replay, the one that came with the results.
    Without ``checks`` nothing is judged anew: all of ``earlier`` stands, and the node's findings are added.
    """
    if gone := gone_parts(node):
        node = replace(node, findings=[*node.findings, *gone])
    assessment = Assessment(node, checks.metrics if checks else {})
    before = earlier or Verdict(node.node, {}, [])
    kept = standing(earlier, node, checks)
    found = [*node.findings, *assessment.of_tasks()]
    passed = checks.passed if checks else before.judged
    if checks and not _gave_nothing(node, found + kept):
        judged, newly_passed = assessment.of_checks(checks.checks)
        found += [*judged, *checks.settled]
        if newly_passed:
            passed = passed | newly_passed
    if node.coverage:
        found = with_lasting(
            still_from_load(found, earlier), len(node.inventory.devices if node.inventory else ())
        )
    if kept:
        found = _with_kept(found, kept)
    if node.past.wrong_results:
        found = _with_kept(found, remembered(found, node))
    found = waive(found, node)
    if waived := [finding for finding in found if finding.waiver]:
        found = [finding for finding in found if not finding.waiver]
    if not _rejects(found):
        found += _lack_of_evidence(checks, passed, earlier)
    if excerpt := checks.excerpt if checks else None:
        found += map(untested, excerpt.lacks)
        if excerpt.subset and not excerpt.compared:  # only loose floors applied, so no report may show "ok"
            passed = frozenset()

    found = distinct(attributed(found, checks.shared) if checks and checks.shared else found)
    findings = [finding for finding in found if finding.severity is Severity.REJECT]
    limits = checks.limits if checks else before.limits
    return Verdict(
        node=node.node,
        metrics=node.metrics,
        findings=findings,
        warnings=[finding for finding in found if finding.severity is Severity.WARN],
        judged=_with_passes_of_run(node, passed),
        causes=_causes(findings, node, earlier, anew=checks is not None),
        unchecked=assessment.unchecked if node.coverage else before.unchecked,
        limits={**limits, **node.limits} if node.limits else limits,
        expected=checks.expected if checks else before.expected,
        replayed_by=checks.replayed_by if checks else before.replayed_by,
        record=node.record or before.record,
        excerpt=excerpt,
        waived=distinct(waived) if waived else (),
        level=node.level or before.level,
        port_names=node.port_names or before.port_names,
    )


def with_unlisted_failures(record: Record, stated: Verdict) -> Verdict:
    """A record that a killed run left may hold failures which its verdict does not list yet."""
    as_left = Observation(stated.node, inventory=record.inventory, measurements=record.measurements)
    return evaluate(as_left, None, stated)


def rejection(node: str, finding: Finding) -> Verdict:
    """The verdict on a node of which nothing is known but this finding."""
    return evaluate(Observation(node, findings=[finding]), None)
