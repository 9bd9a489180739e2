"""The driver's own verdicts on a GPU. They need no kernel log, so they hold in a container too."""

from __future__ import annotations

from pytest_gpuaccept.catalog.signals import Limit, Signal, When
from pytest_gpuaccept.hardware.sensors import SensorError
from pytest_gpuaccept.model.findings import Severity
from pytest_gpuaccept.model.metrics import Reading
from pytest_gpuaccept.workloads.health.gpu import Gpu

SETTINGS = {"validate_inforom": True}

_NONE, _DRAIN_PEER_TRAFFIC = 0, 3
_RECOVERIES = {
    1: ("a reset", "needs_reset"),
    2: ("a reboot of the node", "needs_reboot"),
    4: ("its work to be drained, and then a reset", "needs_reset"),
    5: ("its IMEX domain to be recovered", "setup"),
    6: ("a reset of its bus", "needs_reboot"),
    7: ("a reboot of the system", "needs_reboot"),
}


def _recovery_needed(gpu: Gpu) -> Reading | None:
    if (action := gpu.fact("recovery_action")) is None:
        return None
    if action in (_NONE, _DRAIN_PEER_TRAFFIC):
        return Reading(0)
    wanted, code = _RECOVERIES.get(action, (f"the unknown recovery action {action}", "needs_reboot"))
    return Reading(1, note=f"the driver asks for {wanted}", code=code)


def _drain_needed(gpu: Gpu) -> bool | None:
    action = gpu.fact("recovery_action")
    return None if action is None else action == _DRAIN_PEER_TRAFFIC


def _sensors_dead(gpu: Gpu) -> bool | None:
    """One sensor may fail alone. When these three fail together, it is the GPU that does not answer."""
    readings = [gpu.facts.get(name) for name in ("sm_mhz", "celsius", "watts")]
    return all(isinstance(reading, SensorError) for reading in readings) if any(readings) else None


def _fabric_not_ready(gpu: Gpu) -> Reading | None:
    problem = gpu.fact("fabric_problem")
    note = f"the fabric manager has not brought it in: {problem}"
    return None if problem is None else Reading(bool(problem), note=note)


def _fabric_faults(gpu: Gpu) -> Reading | None:
    if (faults := gpu.fact("fabric_faults")) is None:
        return None
    return Reading(len(faults), note=f"in the NVLink fabric, {' and '.join(faults)}")


_DRIVER = Limit("driver", "Driver")
SIGNALS: list[Signal[Gpu]] = [
    Signal(
        "recovery_needed",
        _recovery_needed,
        _DRIVER,
        "needs_reset",
        when=When.BOTH,
        note="the driver asks for a recovery action",
    ),
    Signal(
        "peer_drain_needed",
        _drain_needed,
        Limit("peer_drain", "Driver", severity=Severity.WARN),  # as in DCGM's health watch
        "needs_reset",
        "the driver asks for its peer-to-peer traffic to be drained",
        When.BOTH,
    ),
    Signal(
        "sensors_dead",
        _sensors_dead,
        _DRIVER,
        "needs_reset",
        "its clock, temperature and power all read as errors",
        When.BOTH,
    ),
    Signal(
        "inforom_corrupt",
        Gpu.inforom_corrupt,
        _DRIVER,
        "corrupt_inforom",
        "its infoROM, which records its memory repairs, is corrupt",
    ),
    Signal(
        "fabric_not_ready",
        _fabric_not_ready,
        Limit("fabric", "Setup"),
        "fabric_manager",
        when=When.BOTH,
        note="its NVLink fabric is not ready",
    ),
    Signal(
        "fabric_faults",
        _fabric_faults,
        Limit("fabric_health", "NVLink"),
        "fabric_degraded",
        when=When.BOTH,
        note="its NVLink fabric reports a fault",
    ),
]
