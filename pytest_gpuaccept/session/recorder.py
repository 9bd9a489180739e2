"""Keeping a live run's record up to date, and handing it to ``evaluate``."""

from __future__ import annotations

import platform
from collections.abc import Container, Iterable
from dataclasses import replace

from pytest_gpuaccept import __version__
from pytest_gpuaccept.catalog.benchmark import Level, Shared, Stage
from pytest_gpuaccept.catalog.registry import outside_benchmarks
from pytest_gpuaccept.errors import InputError
from pytest_gpuaccept.evaluate import carry_over
from pytest_gpuaccept.evaluate.assessment import Assessment
from pytest_gpuaccept.evaluate.checklist import Checklist
from pytest_gpuaccept.evaluate.gone_parts import gone_parts
from pytest_gpuaccept.evaluate.older_records import with_burn_in_length
from pytest_gpuaccept.evaluate.verdict import evaluate, with_unlisted_failures
from pytest_gpuaccept.evaluate.waiving import unwaived
from pytest_gpuaccept.files.atomic import discard
from pytest_gpuaccept.files.layout import history_folder, journal_path, record_path
from pytest_gpuaccept.hardware.libraries import math_libraries
from pytest_gpuaccept.measure.plan import Plan, Task
from pytest_gpuaccept.model.faults import Lifetime
from pytest_gpuaccept.model.findings import FAILED_TEST, INVENTORY, SETUP, Finding, distinct, error
from pytest_gpuaccept.model.metrics import NODE, Fault, Load, Measurement, TaskKey
from pytest_gpuaccept.model.observation import Coverage, Observation
from pytest_gpuaccept.model.parts import is_same_machine, is_surveyed, parts_of
from pytest_gpuaccept.model.past import Fitted, Past
from pytest_gpuaccept.model.record import BaselineUsed, Identity, Outcome, Record, Status, now
from pytest_gpuaccept.model.verdict import Verdict
from pytest_gpuaccept.readers.run_record import read_record
from pytest_gpuaccept.report.run_record import write_record
from pytest_gpuaccept.rules.checks import Check
from pytest_gpuaccept.rules.waivers import read_waivers
from pytest_gpuaccept.session.base import Selection, outcome_findings
from pytest_gpuaccept.session.journal import Entry, Journal, read_journal
from pytest_gpuaccept.session.options import RunOptions
from pytest_gpuaccept.session.survey import Survey

_UNFINISHED = "the run ended before it finished"


def _as_load(task: Task) -> Load:
    return Load(task.key, task.lasts, Shared.HOST_LINK in task.benchmark.alone_on)


class RunRecorder:
    """Keeps a live run's record as measurements arrive, and hands it to ``evaluate`` at the end.

    It is not thread-safe: the session holds a lock around every call.
    """

    def __init__(self, options: RunOptions, survey: Survey, plan: Plan, stand_in: str | None) -> None:
        self._survey, self._plan, self.path = survey, plan, record_path(options.report)
        inventory, baseline = survey.inventory, survey.baseline
        identity = Identity(
            node=inventory.node,
            boot=inventory.boot_id,
            driver=inventory.driver,
            devices=[f"{device.label} {device.uuid or device.name}" for device in survey.devices],
            ports=[port.name for port in inventory.ports],
            level=str(options.level),
            baseline=baseline.digest,
            settings=options.overrides,
            plugins=outside_benchmarks(),
            design=inventory.design.summary,
        )
        versions = {"gpuaccept": __version__, "python": platform.python_version()}
        self._loading = options.level is not Level.HEALTH
        if self._loading:
            versions["math libraries"] = math_libraries()
        if options.step:
            identity["step"] = options.step.identity()
        self.record = Record(
            identity,
            inventory=inventory,
            versions=versions | ({"stand_in": stand_in} if stand_in else {}),
            disabled=plan.disabled,
            baseline=BaselineUsed(baseline.file, baseline.shipped, baseline.name),
        )
        self.pending: set[TaskKey] = set()
        """What this run has set out to measure and has no result for."""
        self.fresh: set[TaskKey] = set()
        """What this run has measured."""
        self.saved = b""
        """The finished record, as it was written."""
        self._loads: dict[TaskKey, Task] = {}
        self.waivers = read_waivers(options.waivers)
        self._history, self._past = history_folder(options.report), Past()
        self._whole = False
        self._earlier: Verdict | None = None
        self._failed_earlier: set[str | None] = set()
        self._assessment: Assessment | None = None
        self._journal_path = journal_path(options.report)
        self.journal = Journal(self._journal_path, inventory, ())
        self._cut_short: Entry | None = None
        """The journal that the last run left, if it never ended."""
        self._borne: dict[TaskKey, float] = {}
        self._wrong: list[Finding] = []

    def open(self, whole: bool) -> str | None:
        """Read the history and the last record. For a subset, returns why it cannot add to that record, if so."""
        self._whole = whole
        inventory, last = self._survey.inventory, self._last_record()
        own = last if last and is_same_machine(parts_of(last[0].inventory), parts_of(inventory)) else None
        if self._history.is_dir():
            # Imported here, since a monitor mostly has no history.
            from pytest_gpuaccept.history.memory import last_record, past_of

            self._past = past_of(self._history, inventory.node, inventory)
            own = own or last_record(self._history, inventory)
        if own:
            self._remember(*own)
        return carry_over.take_over(last[0], self.record) if last and not whole else None

    def _last_record(self) -> tuple[Record, Verdict] | None:
        try:
            return read_record(self.path) if self.path.exists() else None
        except InputError as error:
            if self._whole:
                return None
            raise InputError(f"{error}; a whole run replaces it") from None

    def _remember(self, earlier: Record, verdict: Verdict) -> None:
        verdict = carry_over.with_origin(with_burn_in_length(earlier, verdict), earlier)
        self._earlier = with_unlisted_failures(earlier, verdict)
        self._failed_earlier = {finding.metric for finding in unwaived(verdict)}
        if is_surveyed(earlier.inventory) or not self._past.fitted:
            self._past = replace(self._past, fitted=Fitted.of(parts_of(earlier.inventory), unwaived(verdict)))

    def expect(self, selection: Selection, tasks: set[TaskKey]) -> None:
        for key, outcome in selection.left_out.items():
            self.record.outcomes.setdefault(key, outcome)
        for key, outcome in selection.site_checks.items():
            self.note(key, outcome)
        self.pending = tasks
        self._read_journal()
        self.checkpoint()
        if self._cut_short:  # only now, when the record has what it said
            discard(self._journal_path)
        self.journal = Journal(
            self._journal_path, self._survey.inventory, (self._plan.tasks[k] for k in tasks)
        )

    def _read_journal(self) -> None:
        inventory, left = self._survey.inventory, read_journal(self._journal_path)
        if not left or not left.is_of(inventory):
            return
        rebooted = left.has_rebooted(inventory)
        if rebooted or self._loading:  # a health check takes no lock, so the journal's run may still be going
            self._cut_short = left
        if rebooted and left.phases:
            self._earlier = evaluate(
                Observation(inventory.node, findings=[left.death()]), None, self._earlier
            )

    def _keep(self, record: Record, key: TaskKey, measurement: Measurement) -> None:
        old = record.measurements.get(key)
        record.measurements[key] = carry_over.kept_measurement(old, measurement, self._failed_earlier)

    def checkpoint(self) -> None:
        """Save the record as it should be read if this process is killed now."""
        draft = replace(self.record, measurements=dict(self.record.measurements))
        for key in self.pending:
            self._keep(draft, key, Measurement(fault=Fault(_UNFINISHED, code="unfinished")))
        inventory = self._survey.inventory
        # The draft lists only the parts of today, so it must itself say which have gone.
        gone = gone_parts(
            Observation("", findings=self._survey.findings, inventory=inventory, past=self._past)
        )
        unfinished = error("run", _UNFINISHED, FAILED_TEST, "unfinished")
        killed = Observation(inventory.node, findings=[unfinished, *gone, *self._wrong])
        earlier = self._earlier and carry_over.handed_on(self._earlier, len(inventory.devices))
        write_record(self.path, draft, evaluate(killed, None, earlier))

    def _load_on(self, part: str) -> tuple[Load, ...]:
        return tuple(_as_load(task) for _, task in sorted(self._loads.items()) if part in task.loaded_parts)

    def enter(self, task: Task, measurement: Measurement) -> None:
        task = self._plan.tasks[task.key]  # a repeat may be shorter, and does not stand for the first
        fault = measurement.fault
        self.pending.discard(task.key)
        self.fresh.add(task.key)
        if task.benchmark.stage is Stage.AFTER:
            measurement = replace(measurement, load=self._load_on(task.target))
        elif not (fault and fault.category == SETUP):  # that kept the work from starting
            self._loads[task.key] = task
        if task.benchmark.phase and not (fault and carry_over.lifetime(fault.code) is Lifetime.RUN):
            measurement = replace(measurement, load=(_as_load(task),))  # a shorter one would show less
        if fault:
            self._borne.pop(task.key, None)
        else:
            self._borne[task.key] = task.lasts
        self._keep(self.record, task.key, measurement)
        self._assessment = None

    def look_for_wrong_results(self, on_results: Iterable[Check], checks: Iterable[Check]) -> bool:
        """Note them for the next checkpoint, with the driver's errors that may explain them.

        Returns whether they, or the evidence on them, have changed.
        """
        so_far = Assessment(self._observation(without=self.pending), self._plan.metrics)
        found = distinct([*so_far.of_tasks(sorted(self.fresh)), *so_far.of_checks(on_results)[0]])
        wrong = [f for f in carry_over.wrong_results(found) if not self.fresh.isdisjoint(f.tasks)]
        accused = {finding.target for finding in wrong}
        wrong += carry_over.driver_errors(so_far.of_checks(c for c in checks if c.target in accused)[0])
        before, self._wrong = self._wrong, wrong
        return wrong != before

    def note(self, key: str, outcome: Outcome | None) -> None:
        """Take how an item ended. None is a pass that need not be kept."""
        if outcome:
            self.record.outcomes[key] = carry_over.kept_outcome(self.record.outcomes.get(key), outcome)
        else:
            self.record.outcomes.pop(key, None)

    def _observation(
        self, about_the_run: Iterable[Finding] = (), without: Container[TaskKey] = ()
    ) -> Observation:
        survey, tasks, outcomes = self._survey, self._plan.tasks, self.record.outcomes.values()
        measurements = {
            key: m for key, m in self.record.measurements.items() if key in tasks and key not in without
        }
        planned = {key for key, task in tasks.items() if not task.skip}
        passed = {
            (outcome.target, outcome.category) for outcome in outcomes if outcome.status is Status.PASSED
        }
        return Observation(
            node=survey.inventory.node,
            metrics=self._plan.values(measurements),
            findings=[*survey.findings, *outcome_findings(outcomes), *about_the_run],
            passed=passed if survey.findings else passed | {(NODE, INVENTORY)},
            inventory=survey.inventory,
            measurements=measurements,
            coverage=Coverage(self._whole, planned, tasks.keys() - planned, self._borne, self._plan.disabled),
            waivers=self.waivers,
            past=self._past,
            level=self.record.identity["level"],
        )

    @property
    def assessment(self) -> Assessment:
        self._assessment = self._assessment or Assessment(self._observation(), self._plan.metrics)
        return self._assessment

    def verdict(self, checks: list[Check], about_the_run: Iterable[Finding], save: bool) -> Verdict:
        observation = replace(self._observation(about_the_run), record=self.path if save else None)
        checklist = Checklist.of(checks, self._plan.metrics)
        verdict = evaluate(observation, checklist, self._earlier)
        if (left := self._cut_short) and all(f.detail != left.death().detail for f in unwaived(verdict)):
            findings = [*observation.findings, left.warning(self._survey.inventory)]
            verdict = evaluate(replace(observation, findings=findings), checklist, self._earlier)
        if save:
            self.record.finished = now()
            self.saved = write_record(self.path, self.record, verdict)
        return verdict
