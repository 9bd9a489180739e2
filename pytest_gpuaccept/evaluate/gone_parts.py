"""The GPUs and adapters that a node had in its last run, and that have gone with no replacement.

By itself, a node that has lost half of its GPUs or all of its adapters looks like one that was built so.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

from pytest_gpuaccept.hardware.devices import Inventory, is_gpu_label, is_port_label
from pytest_gpuaccept.model.findings import INVENTORY, Finding, Kind, Severity, error
from pytest_gpuaccept.model.observation import Observation
from pytest_gpuaccept.model.parts import Part, is_surveyed, parts_of
from pytest_gpuaccept.model.past import Fitted
from pytest_gpuaccept.wording import counted, some

GPUS, ADAPTERS = "missing_gpu", "missing_adapter"
"""The fault codes."""


def _slots(parts: Iterable[Part]) -> set[str]:
    """PCI addresses without the function, so that a card counts once. Ports are renumbered when one goes."""
    return {part.slot.partition(".")[0] for part in parts if part.slot}


def _gone(last: Fitted, code: str, had: Set[str], has: Set[str], still_there: Set[str]) -> list[str]:
    """The slots that are empty now, less one for each other slot that has been filled."""
    wanted = {*had, *(slot for finding in last.gone if finding.code == code for slot in finding.gone)}
    return sorted(wanted - has - still_there)[len(has - wanted) :]


def _finding(code: str, noun: str, slots: list[str], setting: str) -> Finding:
    verb = "is" if len(slots) == 1 else "are"
    reason = f"{counted(len(slots), noun)} of an earlier run {verb} gone, from PCI {some(slots, 8)}"
    finding = error("inventory", reason, INVENTORY, code, headline=reason)
    evidence = {"stands": f"until as many are back, or one run has {setting} to say that this is meant"}
    return replace(finding, kind=Kind.VIOLATION, evidence=evidence, gone=tuple(slots))


def _of_gpus(last: Fitted, inventory: Inventory) -> Iterator[Finding]:
    had, has = (
        _slots(p for p in parts if is_gpu_label(p.label)) for parts in (last.parts, parts_of(inventory))
    )
    if slots := _gone(last, GPUS, had, has, set()):
        finding = _finding(GPUS, "GPU", slots, "--gpu-count")
        stated = inventory.design.gpus.stated
        yield replace(finding, severity=Severity.WARN, evidence={}, gone=()) if stated else finding


def _of_adapters(last: Fitted, inventory: Inventory) -> Iterator[Finding]:
    if (
        inventory.design.ports_stated
    ):  # no other port is read, and a named one that is missing fails its check
        return
    ports = [part for part in last.parts if is_port_label(part.label)]
    has = _slots(part for part in parts_of(inventory) if is_port_label(part.label))
    groups = inventory.design.port_groups
    untested = {name for g in groups for name in (*g.unused, *(() if g.role.tested else g.ports))}
    still_there = _slots(port for port in ports if port.id in untested)
    still_there |= {adapter.pci.partition(".")[0] for adapter in inventory.bus_adapters}
    if slots := _gone(last, ADAPTERS, _slots(ports), has, still_there):
        yield _finding(ADAPTERS, "RDMA adapter", slots, "hardware.rdma_ports in its baseline")


def gone_parts(node: Observation) -> list[Finding]:
    """A finding for each kind of part of which the node has fewer than before."""
    last, inventory = node.past.fitted, node.inventory
    if last is None:
        return []
    if inventory is None or not is_surveyed(inventory):
        return [replace(finding, carried=True) for finding in last.gone]
    miscounted = any(finding.code == GPUS for finding in node.findings)
    return [*(() if miscounted else _of_gpus(last, inventory)), *_of_adapters(last, inventory)]
