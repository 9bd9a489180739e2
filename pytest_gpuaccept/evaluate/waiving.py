"""Which findings a site's waivers cover."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_gpuaccept.catalog.registry import fault_type
from pytest_gpuaccept.hardware.devices import Device
from pytest_gpuaccept.model.faults import Lifetime, Rank, Waivable
from pytest_gpuaccept.model.findings import Finding, Kind
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.model.verdict import Verdict
from pytest_gpuaccept.model.waivers import Waiver
from pytest_gpuaccept.wording import some

_ANY_SIZE = "; it holds however much worse this gets"


def _can_be_waived(finding: Finding, node: Observation) -> bool:
    """A waiver accepts something that is known. It never stands in for a result that is not there."""
    waivable = fault_type(finding.code).waivable
    if finding.kind is Kind.ERROR:
        has_devices = node.inventory is None or bool(node.inventory.model)
        return (waivable is Waivable.ALWAYS and has_devices) or (
            waivable is Waivable.ONCE_CARRIED and finding.carried
        )
    return finding.kind is Kind.VIOLATION and waivable is not Waivable.NEVER


def _has_a_size(finding: Finding) -> bool:
    """Whether it is a figure that may get worse, such as a speed or a count of errors."""
    fault = fault_type(finding.code)
    if fault.rank is Rank.WRONG_RESULT or fault.lifetime is Lifetime.LOAD:
        return False
    return bool(finding.metric) or fault.guess


def _serials(finding: Finding, node: Observation) -> set[str]:
    """The names by which a waiver may know the finding's part. A port's name is no serial."""
    names: list[str | None] = []
    for label in (finding.target, *finding.suspects):
        if part := node.inventory and node.inventory.part(label):
            names += [part.serial, part.uuid] if isinstance(part, Device) else [part.guid]
    return {name.lower() for name in names if name}


def _matches(waiver: Waiver, finding: Finding, node: Observation) -> bool:
    return (
        (not waiver.nodes or node.node in waiver.nodes)
        and (not waiver.rules or finding.rule in waiver.rules)
        and (not waiver.faults or finding.code in waiver.faults)
        and (not waiver.serials or not waiver.serials.isdisjoint(_serials(finding, node)))
    )


def _marked(finding: Finding, node: Observation) -> Finding:
    if not (matching := [waiver for waiver in node.waivers if _matches(waiver, finding, node)]):
        return finding
    waiver = max(matching, key=lambda each: each.expires)
    if not _can_be_waived(finding, node):
        said = f"{waiver.place} does not apply: nothing waives a result that is missing"
    elif waiver.expired:
        said = f"{waiver.place} expired on {waiver.expires}"
    else:
        return replace(finding, waiver=f"{waiver}{_ANY_SIZE if _has_a_size(finding) else ''}")
    return replace(finding, evidence={**finding.evidence, "waiver": said})


def waive(findings: list[Finding], node: Observation) -> list[Finding]:
    """The same findings, with ``waiver`` set on those that are covered."""
    return [_marked(finding, node) for finding in findings] if node.waivers else findings


def unwaived(verdict: Verdict) -> list[Finding]:
    """All of a verdict's findings and warnings. A waiver lasts no longer than the run that was given it."""
    return [
        replace(finding, waiver="", evidence={k: v for k, v in finding.evidence.items() if k != "waiver"})
        if finding.waiver or "waiver" in finding.evidence
        else finding
        for finding in (*verdict.findings, *verdict.warnings, *verdict.waived)
    ]


def waiver_notes(waivers: Sequence[Waiver], verdicts: Iterable[Verdict]) -> list[str]:
    """Warnings on the waivers that have expired, and on those that covered nothing."""
    used = {finding.waiver for verdict in verdicts for finding in verdict.waived} if waivers else set()
    expired = [f"{waiver.place} (on {waiver.expires})" for waiver in waivers if waiver.expired]
    idle = [
        waiver.place
        for waiver in waivers
        if not waiver.expired and used.isdisjoint({str(waiver), f"{waiver}{_ANY_SIZE}"})
    ]
    return [
        f"Waivers that {what}: {some(places, 8)}"
        for what, places in (("have expired", expired), ("match nothing in these results", idle))
        if places
    ]
