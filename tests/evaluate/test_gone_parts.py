"""Parts that a node had in its last run, and has no more."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.evaluate.checklist import Checklist
from pytest_gpuaccept.evaluate.verdict import evaluate
from pytest_gpuaccept.hardware.design import Design, PortGroup, Role, Term
from pytest_gpuaccept.hardware.devices import BusAdapter, Device, Inventory, Port
from pytest_gpuaccept.model.findings import Finding
from pytest_gpuaccept.model.metrics import TaskKey
from pytest_gpuaccept.model.observation import Coverage, Observation
from pytest_gpuaccept.model.parts import is_same_machine, parts_of
from pytest_gpuaccept.model.past import Fitted, Past


def node(gpus="01", adapters="ab", stated=False, bus=(), unused=()):
    """Each character is a slot. Ports are numbered in order, as the kernel does."""
    devices = tuple(Device(f"gpu{n}", n, "cuda", "A100", f"GPU-{s}", f"{s}:00.0") for n, s in enumerate(gpus))
    ports = tuple(Port(f"ib{n}", n, f"mlx5_{n}", pci=f"{s}:00.0", guid=s) for n, s in enumerate(adapters))
    groups = (PortGroup(Role.COMPUTE, tuple(port.name for port in ports), unused=unused),)
    design = Design(Term(len(gpus), stated=stated), port_groups=groups, ports_stated=stated)
    driverless = tuple(BusAdapter(f"{slot}:00.0", "", "InfiniBand", True) for slot in bus)
    return Inventory("n", devices=devices, ports=ports, bus_adapters=driverless, design=design)


def after(*inventories, first=()):
    """The verdict of the last of these runs. The first of them finds ``first``."""
    verdict, past, coverage = None, Past(), Coverage(True, set(), set())
    for inventory in inventories:
        found = () if verdict else first
        seen = Observation("n", {}, found, inventory=inventory, measurements={}, coverage=coverage, past=past)
        verdict = evaluate(seen, Checklist([], passed={("node", "C")}), verdict)
        past = Past(fitted=Fitted.of(parts_of(inventory), verdict.findings))
    return verdict


@pytest.mark.parametrize(
    ("later", "gone"),
    [
        ([node()], []),
        ([node(adapters="")], ["a:00", "b:00"]),
        ([node(adapters="b")], ["a:00"]),
        ([node(adapters="b")] * 3, ["a:00"]),
        ([node(adapters=""), node(adapters="a")], ["b:00"]),
        ([node(adapters=""), Inventory("n"), node(adapters="")], ["a:00", "b:00"]),
        ([node(adapters=""), node()], []),
        ([node(adapters="bc")], []),
        ([node(adapters="b"), node(adapters="bc")], []),
        ([node(adapters="a", bus="b")], []),
        ([node(adapters="a", unused=("mlx5_1:1",))], []),
        ([node(adapters=""), node(adapters="", stated=True), node(adapters="")], []),
        ([node(gpus="0")] * 2, ["1:00"]),
        ([node(gpus="0"), node(gpus="0", stated=True), node(gpus="0")], []),
        ([Inventory("n")], []),
    ],
)
def test_a_part_is_missed_until_it_is_back_or_the_design_is_stated(later, gone):
    assert [finding.gone for finding in after(node(), *later).findings] == [tuple(gone)] * bool(gone)


def test_a_gpu_that_was_taken_out_on_purpose_is_still_told():
    (warning,) = after(node(), node(gpus="0", stated=True)).warnings
    assert warning.headline == "1 GPU of an earlier run is gone, from PCI 1:00"


@pytest.mark.parametrize("between", [node(adapters="a"), replace(node(adapters=""), design=Design())])
def test_a_ports_fault_outlasts_a_run_that_does_not_see_the_port(between):
    slow = Finding("RDMA", "slow", "", "ib1", tasks=(TaskKey("b", "ib1"),), part_id="mlx5_1:1")
    assert [finding.detail for finding in after(node(), between, node(), first=[slow]).findings] == ["slow"]


@pytest.mark.parametrize(("adapters", "same"), [("ab", True), ("cd", False), ("0", False)])
def test_a_node_with_a_new_board_of_gpus_is_known_by_its_adapters(adapters, same):
    assert is_same_machine(parts_of(node("01", "ab0")), parts_of(node("23", adapters))) is same
