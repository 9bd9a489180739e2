"""Made-up run records of a node over time, laid over a record that a release wrote."""

import io
import json
import tarfile
from datetime import datetime, timedelta, timezone

from support import TESTS

RELEASED = TESTS / "released" / "8430aa7"
_START = datetime(2026, 3, 1, tzinfo=timezone.utc)
_SAMPLE = json.loads((RELEASED / "a100-accepted" / "diagnosis_summary.run.json").read_text())
_FEW = ("mem-bw/H2D", "mem-bw/D2D", "gemm-flops/FP", "nccl-bw/allreduce_8589934592_busbw")
_SMALL = {
    **_SAMPLE,
    "metrics": {name: value for name, value in _SAMPLE["metrics"].items() if name.startswith(_FEW)},
    "limits": {},
    "judged": [],
    "measurements": [],
}
FAULTS = {
    "pcie_link": ("PCIe link x8 of x16 under load", "reseat"),
    "wrong_result": ("it gave wrong results", "replace"),
    "slow_gpu": ("GEMM 20% slow", "reset"),
    "setup": ("ECC is off", "fix_configuration"),
}


def fault(gpu, code="pcie_link", **fields):
    """Give ``waiver`` or ``carried`` for such a finding."""
    return gpu, code, fields


def record(node, day, *faults, cards=None, level="standard", driver="550.90.07", speed=1, whole=False):
    """A record's bytes. ``cards`` has the serials that are not the node's own, by slot; None is a lost GPU.

    Only a ``whole`` record has all the metrics and measurements of a real one.
    """
    base, when = _SAMPLE if whole else _SMALL, (_START + timedelta(days=day)).isoformat()
    serials = {gpu: f"{node}-{gpu}" for gpu in range(8)} | (cards or {})
    devices = [
        {**device, "serial": serials[gpu], "uuid": f"GPU-{serials[gpu]}" if serials[gpu] else ""}
        for gpu, device in enumerate(base["inventory"]["devices"])
    ]
    ports = [{**port, "guid": f"{node}:{port['label']}"} for port in base["inventory"]["ports"]]
    findings, waived, causes = [], [], []
    for number, (gpu, code, fields) in enumerate(faults):
        (summary, action), label, detail = FAULTS[code], f"gpu{gpu}", f"{code}:{gpu}({number})"
        finding = {"category": "Mem", "detail": detail, "headline": f"{label}: {summary}", "target": label}
        finding |= {"metric": None, "evidence": {}, "by_rule": False, "kind": "violation", "code": code}
        finding |= {"summary": summary, "part_id": devices[gpu]["uuid"], **fields}
        (waived if "waiver" in fields else findings).append(finding)
        cause = {"targets": [label], "identity": "", "category": "Mem", "summary": finding["summary"]}
        cause |= {"action": action, "advice": action, "guess": False, "details": [detail], "code": code}
        causes += [] if "waiver" in fields else [cause]
    content = {
        **base,
        "node": node,
        "verdict": "REJECT" if findings else "ACCEPT",
        "findings": findings,
        "warnings": [],
        "waived": waived,
        "causes": causes,
        "metrics": {k: v * speed if k.startswith(_FEW) else v for k, v in base["metrics"].items()},
        "started": when,
        "finished": when,
        "run": f"{node} {day}",
        "identity": {**base["identity"], "node": node, "level": level, "driver": driver},
        "inventory": {**base["inventory"], "node": node, "devices": devices, "ports": ports},
    }
    return json.dumps(content).encode()


def evidence(content):
    """A bundle with this record in it."""
    packed = io.BytesIO()
    with tarfile.open("", "w:gz", packed) as bundle:
        entry = tarfile.TarInfo("evidence/diagnosis_summary.run.json")
        entry.size = len(content)
        bundle.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
