"""What the next run says of one that never ended."""

import os
import signal

import pytest
from support import eventually

from pytest_gpuaccept.session.journal import read_journal

QUICK = ("--gpu-baseline=a100.yaml", "--gpu-level=quick")
HEALTH = (*QUICK, "--gpu-level=health")


@pytest.fixture
def loaded(bare_node, shell):
    """A run that is in the middle of a load, and its journal."""
    bare_node.build(2).during("mem-bw", "gpu0", wait_for="never")
    gate, journal = shell.start_gate(*QUICK), shell.folder / "diagnosis_summary.journal"
    eventually(lambda: ("mem-bw", "gpu0") in bare_node.ran())
    assert "mem-bw" in [phase.benchmark for phase in read_journal(journal).phases]
    yield gate, journal
    gate.kill()


def kill(gate, node, shell):
    os.killpg(gate.pid, signal.SIGKILL)
    shell.finish(gate)
    node.mend()


def reboot(node):
    node.write("proc/sys/kernel/random/boot_id", "boot-2")


def test_a_death_stands_until_that_load_is_borne(loaded, bare_node, shell):
    kill(loaded[0], bare_node, shell)
    reboot(bare_node)
    lighter = shell.gate(*HEALTH)
    assert (lighter.status, lighter.actions) == (1, ["reseat"]), lighter
    assert "the node went down in " in lighter.causes[0]
    assert "mem-bw" in lighter.causes[0]
    half = shell.gate(*QUICK, "--gpu-devices=1")
    assert "the node went down" in half.details
    assert [finding["code"] for finding in half.record["findings"] if finding["load"]] == ["node_died"]
    assert shell.gate(*QUICK).status == 0
    assert not loaded[1].exists()


def test_a_run_that_bears_the_load_still_tells_of_the_death(loaded, bare_node, shell):
    kill(loaded[0], bare_node, shell)
    reboot(bare_node)
    ran = shell.gate(*QUICK)
    assert (ran.status, "this run has borne that load" in "".join(ran.warnings)) == (0, True), ran


def test_a_killed_process_is_no_death_and_a_monitor_leaves_the_journal(loaded, bare_node, shell):
    assert (shell.gate(*HEALTH).warnings, loaded[1].exists()) == ([], True)
    kill(loaded[0], bare_node, shell)
    ran = shell.gate(*QUICK)
    assert (ran.status, "the last run was killed in " in "".join(ran.warnings)) == (0, True), ran


def test_an_interrupt_leaves_no_journal(loaded, shell):
    loaded[0].send_signal(signal.SIGTERM)
    assert (shell.finish(loaded[0]).status, loaded[1].exists()) == (2, False)
