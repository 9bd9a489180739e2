"""Writing the cluster record."""

from __future__ import annotations

from datetime import datetime, timezone

from pytest_gpuaccept.model import cluster_schema as schema
from pytest_gpuaccept.model.fabric import Cluster
from pytest_gpuaccept.model.record_schema import CauseEntry, FindingEntry, converted
from pytest_gpuaccept.report.run_record import as_text, entries, plain


def cluster_text(cluster: Cluster, report_sha256: str, withdrawn: bool = False) -> str:
    verdict = cluster.verdict
    file = schema.ClusterFile(
        cluster_format=schema.FORMAT,
        verdict=verdict.decision,
        written=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        report_sha256=report_sha256,
        withdrawn=withdrawn,
        findings=entries(verdict.findings, FindingEntry),
        warnings=entries(verdict.warnings, FindingEntry),
        waived=entries(verdict.waived, FindingEntry),
        causes=entries(verdict.causes, CauseEntry),
        judged=sorted(verdict.judged),
        not_checked=dict(verdict.unchecked),
        fabric=converted(cluster, schema.FabricEntry),
    )
    return as_text(plain(file, spelt=True))
