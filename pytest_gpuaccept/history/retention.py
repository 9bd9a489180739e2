"""Which of a node's runs stay in its history."""

from collections.abc import Sequence

from pytest_gpuaccept.history.summary import RunSummary
from pytest_gpuaccept.model.verdict import Decision


def staying(runs: Sequence[RunSummary], limit: int) -> set[str]:
    """The ids of the runs to keep, out of one node's runs given oldest first.

    These are the last ``limit``, and each older one that is the last evidence of a level or a fault.
    """
    kept = {run.id for run in runs[-limit:]}
    latest: dict[tuple[object, ...], str] = {}
    for run in runs:
        if run.finished:  # so that frequent health checks do not push out the full run
            latest["level", run.level, run.decision] = run.id
        if run.decision is Decision.REJECT:
            latest["rejection", run.finished] = run.id
        for finding in (*run.findings, *run.waived):
            if (finding.code == "wrong_result" or finding.lasting) and not finding.carried:
                kept.add(run.id)
            elif finding.code != "unfinished":
                # It may still be open.
                part, fault = finding.part_id or finding.target, finding.code or finding.category
                latest["fault", part, fault, finding.carried] = run.id
    return kept | set(latest.values())
