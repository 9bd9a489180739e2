"""What a history holds against the parts that a node has now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.evaluate.carry_over import with_lasting
from pytest_gpuaccept.evaluate.clearing import software_of
from pytest_gpuaccept.evaluate.escalation import LADDER
from pytest_gpuaccept.hardware.devices import Device, Inventory, Port, is_gpu_label
from pytest_gpuaccept.history.folder import RECORD, node_folder
from pytest_gpuaccept.history.runs import runs_against, runs_of
from pytest_gpuaccept.history.summary import RunSummary
from pytest_gpuaccept.model.findings import Finding
from pytest_gpuaccept.model.parts import is_same_machine, parts_of
from pytest_gpuaccept.model.past import Advised, Fitted, Past
from pytest_gpuaccept.model.record import Record
from pytest_gpuaccept.model.record_schema import converted
from pytest_gpuaccept.model.verdict import Verdict
from pytest_gpuaccept.readers.run_record import read_record

RECURRENCE = timedelta(days=30)
"""A fault that comes back later than this counts as a new one."""


def _wrong_results(card: str, runs: Sequence[RunSummary], software: str) -> list[Finding]:
    """The lasting findings of the first run that has any against this card, with this software."""
    for run in runs:
        found = [replace(converted(entry, Finding), waiver="") for entry in (*run.findings, *run.waived)]
        found = with_lasting(found, sum(is_gpu_label(part.label) for part in run.parts))
        if lasting := [f for f in found if f.lasting and f.part_id == card and f.software in ("", software)]:
            seen = f"in {run.node} on {run.when:%Y-%m-%d}, run {run.id}"
            return [replace(finding, evidence={**finding.evidence, "seen": seen}) for finding in lasting]
    return []


def _has_fault(run: RunSummary, part_id: str, codes: set[str | None]) -> bool:
    return any(f.part_id == part_id and f.code in codes for f in (*run.findings, *run.waived))


def _advice(
    part: Device | Port,
    against: Sequence[RunSummary],
    own: Sequence[RunSummary],
    inventory: Inventory,
    node: str,
) -> Iterator[tuple[str, Advised]]:
    """For each fault code, oldest first, what was advised when a run found that fault on this part."""
    for run in against:
        then = next((each for each in run.parts if each.id == part.id), None)
        if then is None or datetime.now(timezone.utc) - run.when > RECURRENCE:
            continue
        fresh = [f for f in run.findings if f.part_id == part.id and not f.carried]
        for cause in run.causes:
            codes = {finding.code for finding in fresh if finding.detail in cause.details}
            if not (codes and cause.code and cause.action in LADDER):
                continue
            later = (each for each in own if each.order > run.order and each.finished)
            went_away = any(
                any(p.id == part.id for p in each.parts) and not _has_fault(each, part.id, codes)
                for each in later
            )
            # A container has a new name each time, so a name counts only where the boot is not known.
            moved = then.slot != part.pci or (run.node != node and not inventory.boot_id)
            followed = went_away or moved or run.boot != inventory.boot_id
            yield cause.code, Advised(cause.action, f"{run.when:%Y-%m-%d}", followed)


def _of_machine(runs: Sequence[RunSummary], inventory: Inventory) -> Iterator[RunSummary]:
    """The newest first. A name may have been given to another machine."""
    parts = parts_of(inventory)
    return (run for run in reversed(runs) if is_same_machine(run.parts, parts))


def _fitted(own: Sequence[RunSummary], inventory: Inventory) -> Fitted | None:
    if run := next((run for run in _of_machine(own, inventory) if run.surveyed), None):
        return Fitted.of(run.parts, (converted(entry, Finding) for entry in (*run.findings, *run.waived)))
    return None


def past_of(folder: Path, node: str, inventory: Inventory) -> Past:
    """A card is followed by its UUID into every node of the history. A port is known only in its own node."""
    wrong_results: list[Finding] = []
    advised = {}
    own = runs_of(folder, node, damaged=lambda problem: None)  # one that accuses a card is refused below
    for part in inventory.parts:
        if isinstance(part, Port):
            against = [
                run
                for run in own
                if part.id in run.accused and (part.id, part.guid) in {(p.id, p.uid) for p in run.parts}
            ]
        else:
            against = runs_against(folder, part.uuid) if part.uuid else []
            wrong_results += _wrong_results(part.id, against, software_of(inventory))
        for code, advice in _advice(part, against, own, inventory, node):
            advised[part.id, code] = advice
    return Past(wrong_results, advised, _fitted(own, inventory))


def last_record(folder: Path, inventory: Inventory) -> tuple[Record, Verdict] | None:
    """The machine's latest run that can be read, for when the record beside the report is gone or another's."""
    for run in _of_machine(runs_of(folder, inventory.node, damaged=lambda problem: None), inventory):
        with suppress(InputError):
            return read_record(node_folder(folder, run.node) / run.id / RECORD)
    return None
