"""What carries over from an earlier run or verdict. All of that is decided here and in ``clearing.py``.

=======================================  =================================================================
A card's wrong result                    stands while that card is installed, here or in another node.
One that no sibling could confirm        stands as long, or until a whole run passes with other software.
One that something else may explain      stands until a whole run repeats the benchmark that found it.
What was seen under load                 stands until one run loads that part again in the same way.
                                         Disabling the load does not clear it.
A node's death under load                stands until one run bears that load to its end.
A broken limit, or a failed benchmark    stands until it is measured again, or the baseline disables it.
                                         A phase of the burn-in must last at least as long as it did.
                                         A replay also clears a limit that it judges by other rules.
A part that has gone                     stands until it is back, or the design is stated (``gone_parts.py``).
A failed site check                      stands until it passes, or until the next whole run.
A pass                                   lasts until the run's identity changes, or for a day.
=======================================  =================================================================

No finding stands against a part that has been replaced.
"""

from __future__ import annotations

import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from pytest_gpuaccept.catalog.registry import fault_type
from pytest_gpuaccept.evaluate.checklist import Checklist
from pytest_gpuaccept.evaluate.clearing import NewRun, is_in_own_load, lasts_until
from pytest_gpuaccept.evaluate.gone_parts import ADAPTERS
from pytest_gpuaccept.evaluate.waiving import unwaived
from pytest_gpuaccept.hardware.devices import is_gpu_label, is_port_label
from pytest_gpuaccept.model.faults import Lifetime, Rank
from pytest_gpuaccept.model.findings import Finding, Kind, Severity
from pytest_gpuaccept.model.metrics import Load, Measurement, Packed, TaskKey
from pytest_gpuaccept.model.names import contract
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.model.parts import is_same_machine, is_surveyed, parts_of
from pytest_gpuaccept.model.record import Outcome, Record, Status
from pytest_gpuaccept.model.verdict import Verdict

PASS_LIFETIME = timedelta(days=1)


def lifetime(code: str | None) -> Lifetime:
    return fault_type(code).lifetime


def is_wrong_result(code: str | None) -> bool:
    return lifetime(code) is Lifetime.WHOLE_RUN


def _new_rejections(findings: Iterable[Finding]) -> Iterator[Finding]:
    return (f for f in findings if f.severity is Severity.REJECT and not f.carried)


def wrong_results(findings: Iterable[Finding]) -> list[Finding]:
    """Those that this run found. A rerun may miss them, so they must outlast a run that never ends."""
    return [f for f in _new_rejections(findings) if is_wrong_result(f.code)]


def driver_errors(findings: Iterable[Finding]) -> list[Finding]:
    """Those that this run found. One may explain a wrong result of its card."""
    return [f for f in _new_rejections(findings) if fault_type(f.code).rank is Rank.DRIVER]


def standing(earlier: Verdict | None, node: Observation, checks: Checklist | None) -> list[Finding]:
    """The findings and warnings of the earlier verdict that still count against the node."""
    if earlier is None:
        return []
    if checks is None:
        return [*earlier.findings, *earlier.warnings, *earlier.waived]
    findings = unwaived(earlier)
    if node.coverage is None:
        names = node.metrics.names if isinstance(node.metrics, Packed) else node.metrics
        return standing_in_replay(findings, checks.covers, names)
    findings = with_lasting(findings, len(node.inventory.devices) if node.inventory else 0)
    placed = (_on_its_part(finding, node) for finding in findings)
    run = NewRun(node)
    return [_as_earlier(finding, why) for finding in placed if finding and (why := run.stands_until(finding))]


def with_lasting(findings: list[Finding], devices: int) -> list[Finding]:
    """One run's findings, with ``lasting`` set on each wrong result that only its card can account for.

    An error that the driver saw on that card may explain it. So may the software, if most devices are wrong.
    """
    if not (wrong := [f for f in findings if (f.code == "wrong_result" or f.software) and not f.carried]):
        return findings
    accused = {finding.target for finding in wrong}
    if len(accused) > max(1, devices / 2):
        return findings
    explained = {finding.target for finding in driver_errors(findings)}

    def lasts(finding: Finding) -> bool:
        known_card = bool(finding.part_id) and is_gpu_label(finding.target)
        return known_card and finding.severity is Severity.REJECT and finding.target not in explained

    return [replace(f, lasting=True) if f in wrong and lasts(f) else f for f in findings]


def handed_on(earlier: Verdict, devices: int) -> Verdict:
    """The earlier verdict for a run's checkpoint, where its findings must not count as found once more."""
    lasting = {f.detail for f in with_lasting(unwaived(earlier), devices) if f.lasting}

    def carried(findings: Sequence[Finding]) -> list[Finding]:
        return [replace(f, carried=True, lasting=f.detail in lasting) for f in findings]

    return replace(earlier, findings=carried(earlier.findings), waived=carried(earlier.waived))


def with_origin(earlier: Verdict, record: Record) -> Verdict:
    """Note the options of the run on what it found under load, since they give the same load again."""
    if not (record.run and record.baseline):  # an earlier release's options gave another load
        return earlier
    words = [f"--gpu-baseline={record.baseline.file}", f"--gpu-level={earlier.level}"]
    if seconds := record.identity.get("settings", {}).get("burn-in", {}).get("seconds"):
        words.append(f"--gpu-duration={seconds.removesuffix('.0')}s")
    origin = {"found": f"on {record.started[:10]}, with {shlex.join(words)}"}

    def noted(findings: Sequence[Finding]) -> list[Finding]:
        return [
            replace(f, evidence={**f.evidence, **origin}) if f.load and not f.carried else f for f in findings
        ]

    return replace(earlier, findings=noted(earlier.findings), waived=noted(earlier.waived))


def remembered(found: Sequence[Finding], node: Observation) -> list[Finding]:
    """The history's wrong results, for each installed card that has no lasting finding yet."""
    known = {finding.part_id for finding in found if finding.lasting and not finding.software}
    placed = (_on_its_part(f, node) for f in node.past.wrong_results if f.part_id not in known)
    return [_as_earlier(finding, lasts_until(finding)) for finding in placed if finding]


def standing_in_replay(
    findings: Sequence[Finding], covers: Container[str] | None = None, names: Container[str] = ()
) -> list[Finding]:
    """A replay keeps findings that no rule produced, such as a crash or a lost GPU, and wrong results.

    It also keeps a rule's finding unless the replay ``covers`` its metric or its rule. A finding of a missing
    metric is dropped too if the results have no such column (``names``): only the earlier rules wanted it.
    """

    def judged_anew(finding: Finding) -> bool:
        subject = contract(finding.metric).name if finding.metric else finding.rule
        never_there = finding.kind is Kind.MISSING and finding.metric not in names
        return covers is None or subject is None or subject in covers or never_there

    return [f for f in findings if not f.by_rule or is_wrong_result(f.code) or not judged_anew(f)]


def _may_be_unseen(finding: Finding, node: Observation) -> bool:
    """Whether its part, which this run has not found, may still be installed."""
    assert node.inventory
    if is_port_label(finding.target):
        return not is_surveyed(node.inventory) or any(f.gone and f.code == ADAPTERS for f in node.findings)
    # A GPU that is lost or hidden has no UUID, and may be the same card, unless another has its place.
    successor, devices = node.inventory.part(finding.target), node.inventory.devices
    return not (successor and successor.id) and (not devices or any(not device.id for device in devices))


def _on_its_part(finding: Finding, node: Observation) -> Finding | None:
    """The finding under its part's present label, or None if the part is gone."""
    if not finding.part_id or (inventory := node.inventory) is None:
        return finding
    label = next((part.label for part in inventory.parts if part.id == finding.part_id), None)
    if label is None and any(finding.part_id in group.unused for group in inventory.design.port_groups):
        label = finding.part_id  # a port that has since gone down is no port that was taken out
    if label is None:
        return finding if _may_be_unseen(finding, node) else None

    def moved(task: TaskKey) -> TaskKey:
        return task._replace(target=label) if task.target == finding.target else task

    load = tuple(each._replace(task=moved(each.task)) for each in finding.load)
    if label != finding.target and finding.summary:
        finding = replace(finding, headline=f"{label}, then {finding.target}: {finding.summary}")
    return replace(finding, target=label, tasks=tuple(map(moved, finding.tasks)), load=load)


def _as_earlier(finding: Finding, until: str) -> Finding:
    """Its value is no longer among the node's metrics, so it must not be shown or judged as if it were."""
    evidence = {"earlier" if label == "measured" else label: text for label, text in finding.evidence.items()}
    evidence["stands"] = f"from an earlier run, until {until}"
    return replace(finding, by_rule=False, carried=True, evidence=evidence)


def still_from_load(found: list[Finding], earlier: Verdict | None) -> list[Finding]:
    """A fault that a load once brought out needs that load to be cleared, even if it is now there at rest too."""
    seen = (f for f in (unwaived(earlier) if earlier else ()) if not is_in_own_load(f))
    loads = {(f.part_id, f.target, f.metric): f.load for f in seen if f.load}
    return [
        replace(finding, load=load, caused_by=None)
        if not finding.load and (load := loads.get((finding.part_id, finding.target, finding.metric)))
        else finding
        for finding in found
    ]


def joined(found: Finding, kept: Finding) -> Finding:
    """One finding for a fault that still stands and is found again. It is no easier to clear than before."""
    longest = {each.task: each for each in sorted((*found.load, *kept.load), key=lambda each: each.seconds)}
    if kept.load:
        found = replace(found, load=tuple(sorted(longest.values())), caused_by=None)
    if kept.lasting and not (found.lasting and kept.software):
        found = replace(found, lasting=True, software=kept.software)
    return found


def load_behind(finding: Finding, load: tuple[Load, ...]) -> tuple[Load, ...]:
    """Of all that loaded a part before a health check, the work that must be repeated to clear this finding."""
    lasts = lifetime(finding.code)
    if lasts is Lifetime.HOST_COPY:
        return tuple(each for each in load if each.copies)
    # Where the check itself failed, nobody has seen how the part bore the load.
    return load if lasts is Lifetime.RETEST or finding.kind is Kind.ERROR else ()


def take_over(earlier: Record, new: Record) -> str | None:
    """Give a subset's record what it may keep of the last one. Returns why it may keep no pass, if so."""
    before, now = {"plugins": [], "design": "", **earlier.identity}, {**new.identity}
    changed = [key for key in now if before.get(key) != now[key]]
    if earlier.inventory and new.inventory and earlier.inventory.torch != new.inventory.torch:
        changed.append("torch")
    age = datetime.fromisoformat(new.started) - datetime.fromisoformat(earlier.started)
    if changed or not timedelta(0) <= age < PASS_LIFETIME:
        if is_same_machine(parts_of(earlier.inventory), parts_of(new.inventory)):
            new.outcomes = {key: o for key, o in earlier.outcomes.items() if o.status is Status.FAILED}
        return (
            f"the {' and '.join(changed)} changed since the last" if changed else "the last is over a day old"
        )
    new.started, new.versions = earlier.started, {**earlier.versions, **new.versions}
    new.measurements, new.outcomes = earlier.measurements, earlier.outcomes
    return None


def kept_measurement(old: Measurement | None, new: Measurement, failed: Container[str | None]) -> Measurement:
    """What the record holds of a task that has run again. ``failed`` has the metrics of earlier findings."""
    if old and old.fault and old.fault.corruption:
        return old  # it is the vendor's evidence, and a lucky rerun proves nothing
    if not old or not old.load or new.fault:
        return new
    # A lighter load shows less. What the earlier one showed to be good is still a pass.
    passes = {name: r for name, r in old.readings.items() if name not in new.readings and name not in failed}
    unchecked = {name: why for name, why in new.unchecked.items() if name not in passes}
    return replace(new, readings={**passes, **new.readings}, unchecked=unchecked)


def kept_outcome(old: Outcome | None, new: Outcome) -> Outcome:
    """Only a pass or another failure takes the place of an item's failure. A skip does not."""
    decided = new.status in (Status.PASSED, Status.FAILED)
    return old if old and old.status is Status.FAILED and not decided else new
