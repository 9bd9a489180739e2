"""A plugin for ``gpuaccept run``, which keeps pytest from printing paths such as ``../../../lib/acceptance``.

pytest gives paths from the working directory, and the packaged suite lies far from that.
It has no assertions: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


def pytest_sessionstart(session: pytest.Session) -> None:
    config: Any = session.config
    config.cwd_relative_nodeid = lambda nodeid: nodeid  # as --collect-only prints it, and --deselect takes it
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.startpath = (
            Path()
        )  # no path leads from a relative one to an absolute one, so those stay whole


@pytest.hookimpl(wrapper=True)
def pytest_report_header(config: pytest.Config) -> Generator[None, list[Any], list[Any]]:
    """Name the user's configuration by its whole path, and our empty one not at all."""
    sections = yield
    lines = [line for each in reversed(sections) for line in ([each] if isinstance(each, str) else each)]
    lines = [line for line in lines if not line.startswith("configfile: ")]
    return [lines if config.inipath == Path(os.devnull) else [*lines, f"configfile: {config.inipath}"]]


def pytest_sessionfinish(session: pytest.Session) -> None:
    """A warning's text has its whole path, so it needs no heading with a relative one."""
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        for warning in reporter.stats.get("warnings", ()):
            warning.fslocation = None


def pytest_itemcollected(item: pytest.Item) -> None:
    """A site check lies outside the suite, from which pytest counts its location."""
    if item.location[0].startswith(os.pardir):
        item.location = (str(item.path), *item.location[1:])
