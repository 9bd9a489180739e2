"""What a later run makes of an earlier one's findings and passes, through the whole gate."""

import json
import shutil
from datetime import datetime, timedelta

import pytest
from simulated.faults import corrupt, xid
from support import TESTS

QUICK = ("--gpu-baseline=a100.yaml", "--gpu-level=quick")
HEALTH = ("--gpu-baseline=a100.yaml", "--gpu-level=health")


@pytest.fixture
def node(bare_node):
    return bare_node.build(4)


def as_printed(shell, ran, item=""):
    return shell.module(*ran.rerun_command(item))


@pytest.mark.parametrize("subset", [["-k", "test_inventory"], ["--gpu-devices=0", "-k", "launch"]])
def test_a_subset_reads_the_health_again(node, shell, subset):
    assert shell.gate(*QUICK).accepted
    assert shell.gate(*QUICK, *subset).accepted
    node.log(xid(79))
    node.gpu(3, remapped="0 0 0 1")
    ran = shell.gate(*QUICK, *subset)
    assert (ran.status, ran.categories) == (1, "ECC,Xid")


def test_a_gpu_that_was_lost_under_load_stands_until_it_is_loaded_again(node, shell):
    node.during("mem-bw", "gpu1", write={"nvml/1.handle": "!15"})
    lost = shell.gate(*QUICK)
    node.mend()
    node.gpu(1, handle=0)
    for options in ([*QUICK, "-k", "gpu1-gpu-health-after"], [*QUICK, "-k", "gpu1-mem-bw"], HEALTH):
        ran = shell.gate(*options)
        assert (ran.status, ran.categories, ran.actions) == (1, "Inventory", ["reboot"])
    assert "--gpu-level=quick" in ran.rerun_command()
    assert as_printed(shell, lost, "[gpu1-gpu-health-after]").accepted


def test_the_printed_command_clears_a_narrow_link_and_nothing_less_does(node, shell):
    node.gpu(3, width=8)
    narrow = shell.gate(*QUICK)
    assert narrow.rerun_command("[gpu3-pcie_link]")[-1] == "gpu3-pcie_link or gpu3-mem-bw"
    assert as_printed(shell, narrow, "[gpu3-pcie_link]").categories == "PCIe"
    node.gpu(3, width=16)
    unloaded = shell.gate(*QUICK, "-k", "gpu3-pcie_link")
    assert (unloaded.categories, unloaded.row["gpu-health/after_pcie_lanes_lost:3"]) == ("PCIe", "N/A")
    assert "  earlier   gpu-health/after_pcie_lanes_lost:3 = 8" in unloaded.output
    assert "  measured" not in unloaded.output
    cleared = as_printed(shell, narrow, "[gpu3-pcie_link]")
    assert (cleared.accepted, cleared.row["gpu-health/after_pcie_lanes_lost:3"]) == (True, 0)


def test_heat_in_a_burn_in_is_not_cleared_by_a_shorter_one(node, shell):
    burn = ["--gpu-baseline=a100", "--gpu-level=burn-in", "-k", "burn_in"]
    node.during("burn-in", "gpu3", write={"nvml/3.celsius_0": 95})
    shell.gate(*burn, "--gpu-duration=2h")
    node.mend()
    node.gpu(3, celsius_0=55)
    short = shell.gate(*burn, "--gpu-duration=1s")
    assert (short.status, "--gpu-duration=2h" in short.rerun_command()) == (1, True)
    assert as_printed(shell, short).status == 0


def test_a_fault_from_before_the_load_needs_no_load_to_be_cleared(node, shell):
    node.gpu(3, remapped="0 1 1 0")
    assert shell.gate(*QUICK).categories == "ECC"
    node.gpu(3, remapped="0 1 0 0")
    assert shell.gate(*HEALTH).accepted


def test_corruption_stands_through_a_whole_run_without_its_benchmark(node, shell):
    node.during("gemm-flops/FP16_TC", "gpu3", fault=corrupt("a row is wrong"))
    node.during("mem-bw", "gpu3", write={"nvml/3.uncorrected_0": 1})  # which may explain it
    first = shell.gate(*QUICK)
    node.mend()
    node.gpu(3, uncorrected_0=0)
    shell.write("b.yaml", "format: 1\nextends: a100\nworkloads:\n  gemm-flops/FP16_TC: {enabled: false}")
    ran = shell.gate("--gpu-baseline=b.yaml")
    assert (ran.status, ran.categories) == (1, "Corruption,ECC")
    assert "this run leaves gemm-flops/FP16_TC off" in ran.output
    assert (first.actions, as_printed(shell, ran).categories) == (["reboot"], "Corruption")
    node.write("proc/sys/kernel/random/boot_id", "boot-2")
    assert as_printed(shell, first).accepted


def test_corruption_stands_while_its_card_is_lost_and_when_it_comes_back(node, shell):
    node.during("mem-bw", "gpu3", fault=corrupt("the copy differs"))
    shell.gate(*QUICK)
    node.listed(range(3))
    assert shell.gate(*HEALTH).categories == "Inventory"
    node.listed(range(4))
    assert shell.gate(*HEALTH).categories == "Corruption"


def test_a_broken_limit_outlives_a_reboot_and_a_lower_level(node, shell):
    node.during("mem-bw", "gpu3", scale={"H2D_Mem_BW": 0.5})
    shell.gate(*QUICK)
    node.mend()
    node.write("proc/sys/kernel/random/boot_id", "boot-2")
    ran = shell.gate(*HEALTH)
    assert (ran.status, ran.categories) == (1, "Mem")
    assert "until mem-bw is measured again" in ran.output
    rerun = as_printed(shell, ran)
    assert (rerun.status, rerun.categories) == (0, "Untested")


def test_a_pass_lasts_a_day(node, shell):
    record = shell.gate(*QUICK).record
    for hours, accepted in ((23, True), (25, False)):
        started = datetime.fromisoformat(record["started"]) - timedelta(hours=hours)
        shell.write("diagnosis_summary.run.json", json.dumps({**record, "started": started.isoformat()}))
        ran = shell.gate(*QUICK, "-k", "launch")
        assert (ran.accepted, "over a day old" in ran.output) == (accepted, not accepted)


def test_the_findings_in_a_released_record_carry_over(bare_node, shell):
    bare_node.build().infiniband()
    shutil.copytree(TESTS / "released/8430aa7/a100-rejected", shell.folder, dirs_exist_ok=True)
    ran = shell.gate(*HEALTH)
    assert (ran.categories, ran.actions) == ("Mem,PCIe", ["reseat"])
    assert as_printed(shell, ran).status == 0


def test_failing_twice_under_load_still_takes_a_load_to_clear(bare_node, shell):
    bare_node.build(1).during("mem-bw", "gpu0", write={"nvml/0.uncorrected_0": 1})
    assert [shell.gate("--gpu-level=quick").categories for _ in range(2)] == ["ECC", "ECC"]
    bare_node.mend()
    bare_node.gpu(0, uncorrected_0=0)
    assert shell.gate("--gpu-level=health").categories == "ECC"
    assert shell.gate("--gpu-level=quick").accepted
