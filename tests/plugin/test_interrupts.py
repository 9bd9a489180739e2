"""A signal ends the gate in order, wherever it lands. Each test's plugin sends it at one bad moment."""

import pytest

pytestmark = pytest.mark.end_to_end

PREAMBLE = """
import signal, sys, threading, time
import pytest

def terminate():
    signal.raise_signal(signal.SIGTERM)

def terminate_on_return(method, caller):
    def watch(frame, event, argument):
        if (event, frame.f_code.co_name) == ("return", method) and frame.f_back.f_code.co_name == caller:
            sys.setprofile(None)
            terminate()
    sys.setprofile(watch)

def held_up(item):
    return item.name.endswith("[gpu0-mem-bw]")
"""
# pytest takes a while to word an interrupt, and meanwhile the progress bar's thread wants both locks.
LOCK_JUST_TAKEN = """
def pytest_runtestloop():
    terminate_on_return("__enter__", "{}")

def pytest_keyboard_interrupt():
    time.sleep(1)
"""
MOMENTS = {
    "the scheduler's lock was just taken": LOCK_JUST_TAKEN.format("wait"),
    "the progress bar's lock was just taken": LOCK_JUST_TAKEN.format("_write"),
    "another thread takes it": """
def pytest_runtest_setup(item):
    if held_up(item):
        threading.Timer(0.5, terminate).start()
""",
    "a finalizer swallows the exception": """
class Garbage:
    def __del__(self):
        terminate()

def pytest_runtest_setup(item):
    if held_up(item):
        Garbage()
""",
    "a second one comes while the verdict is written": """
def pytest_runtest_setup(item):
    if held_up(item):
        terminate()

def pytest_keyboard_interrupt():
    terminate_on_return("abort_load", "finish")
""",
}


def gate_with(shell, plugin, *words):
    shell.write("sender.py", PREAMBLE + plugin)
    gate = shell.start_gate("--gpu-baseline=a100.yaml", "--gpu-level=quick", "-p", "sender", *words)
    return shell.finish(gate, seconds=60)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_signal_is_never_lost(bare_node, shell, moment):
    bare_node.build(1).during("mem-bw", "gpu0", wait_for="never")
    ran = gate_with(shell, MOMENTS[moment])
    assert (ran.status, ran.accepted, "\nREJECT " in ran.output) == (2, False, True), ran
    assert "run(interrupted)" in ran.details


def test_a_signal_after_the_last_item_still_leaves_a_verdict(bare_node, shell):
    bare_node.build(1).during("mem-bw", "gpu0", fault={"reason": "the copy failed"})
    plugin = "def pytest_runtestloop():\n    terminate_on_return('abort_load', 'finish')"
    ran = gate_with(shell, plugin, "-k", "mem-bw")
    assert (ran.status, "the copy failed" in ran.details) == (2, True), ran


def test_a_site_check_and_its_teardown_are_not_waited_for(bare_node, shell):
    bare_node.build(1)
    site = """
@pytest.fixture(scope="session")
def server():
    yield
    terminate()
    time.sleep(600)

def test_slow(server):
    terminate()
    time.sleep(600)
"""
    ran = gate_with(shell, "", "--gpu-level=health", shell.write("test_site.py", PREAMBLE + site))
    assert (ran.status != 0, "run(interrupted)" in ran.details) == (True, True), ran
