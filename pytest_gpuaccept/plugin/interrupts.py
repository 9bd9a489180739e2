"""Ending a gate in order when it is told to stop."""

import contextlib
import signal
from functools import partial

import pytest


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(signal.Signals(number).name)


def handle_interrupts(config: pytest.Config) -> None:
    """By default SIGTERM and SIGHUP would end the process without a word, and without a verdict."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            with contextlib.suppress(ValueError):  # not the main thread
                signal.signal(number, _interrupt)
                config.add_cleanup(partial(signal.signal, number, signal.SIG_DFL))  # type: ignore[arg-type]
