"""What a fleet remembers against each node, from one run to the next.

A node runs in a new folder each time. The fleet puts into it what the node's own folder would hold: the findings
of its last record, and the journal of a run that never ended. The gate then decides what still stands.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.evaluate.carry_over import standing
from pytest_gpuaccept.evaluate.checklist import Checklist
from pytest_gpuaccept.evaluate.older_records import with_burn_in_length
from pytest_gpuaccept.evaluate.verdict import evaluate, rejection, with_unlisted_failures
from pytest_gpuaccept.evaluate.waiving import unwaived
from pytest_gpuaccept.files.atomic import discard, write_text
from pytest_gpuaccept.files.layout import REPORT, fleet_folder, journal_path, node_record_path, record_path
from pytest_gpuaccept.fleet.outcome import SCAN
from pytest_gpuaccept.model.findings import NOT_RUN, UNFINISHED, Finding
from pytest_gpuaccept.model.observation import Coverage, Observation
from pytest_gpuaccept.model.parts import is_same_machine, parts_of
from pytest_gpuaccept.model.record import Record, Status
from pytest_gpuaccept.model.verdict import Decision, Verdict
from pytest_gpuaccept.readers.run_record import read_record
from pytest_gpuaccept.report.run_record import write_record
from pytest_gpuaccept.session.journal import Entry, read_journal

_GATE, _JOURNAL = record_path(REPORT).name, journal_path(REPORT).name
_SCAN = "fabric.run.json"
"""The fabric scan's findings. They are not sent, since no node can clear them by itself."""


class Memory:
    """A hidden folder beside the nodes' own, with files only for those nodes against which something stands."""

    def __init__(self, report: Path) -> None:
        self._report, self.folder = report, fleet_folder(report) / ".standing"
        self._cluster = self.folder / ".cluster"

    def _path(self, node: str, name: str) -> Path:
        return self.folder / node_record_path(self._report, node).parent.name / name

    def _read(self, node: str, name: str) -> tuple[Record, Verdict]:
        try:
            return read_record(self._path(node, name))
        except InputError:
            return Record({"node": node}), rejection(node, UNFINISHED)

    def _write(self, node: str, name: str, record: Record, findings: Sequence[Finding]) -> None:
        """Only what was measured carries over. The other findings go along, since they may explain it."""
        if record.outcomes or any(finding.tasks or finding.lasting for finding in findings):
            # As a rejection, so that the gate has no acceptance to withdraw.
            verdict = evaluate(Observation(node, findings=[*findings, UNFINISHED]), None)
            write_record(self._path(node, name), record, verdict)
        else:
            discard(self._path(node, name))

    def keep(self, record: Record, verdict: Verdict) -> None:
        """Take what may carry over from a record that is about to be replaced."""
        if not record.inventory:  # the node gave no result, and so cleared nothing
            return
        findings = unwaived(with_unlisted_failures(record, with_burn_in_length(record, verdict)))
        # With no measurements it fits into a request, and with no boot a subset does not build on it.
        bare = replace(record, identity={**record.identity, "boot": ""}, measurements={}, outcomes={})
        failed = {key: each for key, each in record.outcomes.items() if each.status is Status.FAILED}
        self._write(verdict.node, _SCAN, bare, [f for f in findings if SCAN in f.tasks])
        of_gate = [f for f in findings if SCAN not in f.tasks and f.key != NOT_RUN.key]
        self._write(verdict.node, _GATE, replace(bare, outcomes=failed), of_gate)

    def keep_journal(self, node: str, entry: Entry) -> None:
        """Take the last journal of a node that was lost. Its next run tells whether it went down."""
        path = self._path(node, _JOURNAL)
        if (before := read_journal(path)) and before.phases and before.boot != entry.boot:
            # It did go down the time before, and the record that said so is lost with this run.
            record, verdict = self._read(node, _GATE)
            self._write(node, _GATE, record, [*unwaived(verdict), before.death()])
        write_text(path, msgspec.json.encode(entry).decode())

    def drop_journal(self, node: str) -> None:
        discard(self._path(node, _JOURNAL))

    def files_for(self, node: str) -> dict[str, str]:
        """The text of each file that the node's folder must hold before its gate starts."""
        paths = (self._path(node, name) for name in (_GATE, _JOURNAL))
        return {path.name: path.read_text("utf-8", "replace") for path in paths if path.is_file()}

    def of_scan(self, node: str, new: Record) -> list[Finding]:
        """The findings of an earlier fabric scan that still stand after the node's own gate."""
        earlier, verdict = self._read(node, _SCAN)
        if not (new.inventory and is_same_machine(parts_of(earlier.inventory), parts_of(new.inventory))):
            return []
        unscanned = Observation(node, inventory=new.inventory, coverage=Coverage(False, {SCAN}, set()))
        return standing(verdict, unscanned, Checklist([]))

    def keep_cluster(self, verdict: Verdict) -> None:
        if verdict.failures:
            write_text(self._cluster, verdict.failures[0].headline)
        elif verdict.decision is Decision.ACCEPT:
            discard(self._cluster)

    def against_cluster(self) -> str:
        """Why the cluster was rejected, if no scan has accepted it since."""
        return self._cluster.read_text("utf-8", "replace") if self._cluster.is_file() else ""
