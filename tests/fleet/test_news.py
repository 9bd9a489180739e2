"""Which of its gate's records an agent sends to the fleet while that gate still runs."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.evaluate.verdict import rejection
from pytest_gpuaccept.files.layout import REPORT, record_path
from pytest_gpuaccept.fleet import agent
from pytest_gpuaccept.fleet.outcome import with_findings
from pytest_gpuaccept.fleet.wire import Listener
from pytest_gpuaccept.hardware.devices import Inventory
from pytest_gpuaccept.model.findings import UNFINISHED, error
from pytest_gpuaccept.model.metrics import TaskKey
from pytest_gpuaccept.model.record import Record
from pytest_gpuaccept.report.run_record import write_record


def found(code):
    return replace(error("sums", "sums differ", "Corruption", code, "gpu0"), tasks=(TaskKey("sums", "gpu0"),))


WRONG, END = found("wrong_result"), "2026-01-01T00:00:00+00:00"


@pytest.fixture
def saved(tmp_path, capsys):
    """Saves a record as a gate would. Returns whether the fleet then has just that record."""
    news, listener = agent._News(tmp_path), Listener()

    def save(*findings, finished=""):
        record = Record({"node": "n"}, inventory=Inventory("n"), finished=finished)
        verdict = with_findings("n", rejection("n", UNFINISHED), findings)
        write_record(path := tmp_path / record_path(REPORT), record, verdict)
        news.send()
        for line in capsys.readouterr().out.splitlines():
            listener.hear(line)
        return listener.checkpoint == path.read_bytes()

    return save


@pytest.mark.parametrize("code", ["wrong_result", "a_code_that_only_the_gates_plugin_knows"])
def test_a_finding_of_the_runs_own_work_is_sent(saved, code):
    assert (saved(), saved(found(code))) == (False, True)


def test_neither_an_earlier_runs_finding_nor_the_end_of_a_run_is_news(saved):
    assert (saved(replace(WRONG, carried=True)), saved(WRONG, finished=END)) == (False, False)


@pytest.mark.parametrize("finished", ["", END])
def test_a_later_record_that_excuses_the_card_follows(saved, finished):
    assert (saved(WRONG), saved(finished=finished)) == (True, True)
