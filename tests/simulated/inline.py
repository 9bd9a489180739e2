"""Threads in place of a run's child processes, for tests of what the gate decides.

The pool, its deadlines and the pickling of jobs are the product's own. A thread cannot crash or be killed, so one
that is stopped is only cut off, and ends with the run.
"""

import contextlib
import os
import signal
import socket
import threading
from multiprocessing.connection import Connection

from pytest_gpuaccept.measure.children import Child


def _serve(connection):
    with connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            connection.send(function(*arguments))


class InlineChild(Child):
    def __init__(self):
        self._socket, theirs = socket.socketpair()
        thread = threading.Thread(target=_serve, args=(Connection(theirs.detach()),), daemon=True)
        thread.start()
        self.pid, self.connection = thread.native_id, Connection(os.dup(self._socket.fileno()))
        self.output = ""

    def kill(self):
        with contextlib.suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def stop(self, seconds=None):
        self.kill()
        return -signal.SIGKILL


class InlineServer:
    """It answers as a ``ForkServer`` does."""

    alive = True

    def __init__(self):
        self._children = []

    def preload(self, modules):
        pass

    def spawn(self, modules=()):
        self._children.append(child := InlineChild())
        return child

    def close(self):
        for child in list(self._children):
            child.kill()
