"""Findings about the fabric that have no metric of their own."""

from __future__ import annotations

from dataclasses import replace

from pytest_gpuaccept.model.findings import FABRIC, Finding, Severity, error
from pytest_gpuaccept.model.metrics import NODE


def remark(reason: str, code: str, target: str = NODE, category: str = FABRIC) -> Finding:
    return error("fabric", reason, category, code, target, headline=reason)


def warning(reason: str, code: str, target: str = NODE) -> Finding:
    return replace(remark(reason, code, target), severity=Severity.WARN)
