"""The controller's side of child processes: start them, call them under a deadline, and make sure that they end."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from pytest_gpuaccept.measure import fork_server
from pytest_gpuaccept.measure.forking import describe_exit

T = TypeVar("T")

START_SECONDS = 300.0  # importing torch from a cold network file system is slow
EXIT_SECONDS = 20.0  # the driver takes a while to release tens of gigabytes

# Settings that would change what is measured from one shell to the next.
UNSET = (
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "CUDA_LAUNCH_BLOCKING",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "PYTORCH_TUNABLEOP_ENABLED",  # it chooses kernels by timing, so sound GPUs would differ in their bits
)


DISCOVERY_IMPORTS = ("pytest_gpuaccept.hardware.discovery", "pytest_gpuaccept.hardware.nvidia_sensors")


class ChildLost(Exception):
    """A child crashed, was killed, or did not answer in time."""


class ForkServer:
    """A handle on the process that forks children. They all die when it is closed, or when this process dies."""

    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._lock = threading.Lock()
        self._children: set[Child] = set()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.settimeout(START_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                fork_server.command("serve_controller", theirs.fileno()),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name not in UNSET},
                start_new_session=True,  # Ctrl-C is for the controller, which then ends the rest in order
            )
        self.preload(modules)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _ask(self, request: dict[str, Any], descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                socket.send_fds(self._control, [pickle.dumps(request)], descriptors)
                return pickle.loads(self._control.recv(fork_server.MESSAGE_BYTES))
            except (OSError, EOFError) as error:
                self._process.kill()
                how = f"hung for {START_SECONDS:g} s" if isinstance(error, TimeoutError) else "died"
                raise ChildLost(f"the process that starts workloads {how}") from None

    def preload(self, modules: Sequence[str]) -> None:
        """Have the server import ``modules``, without waiting for it."""
        with self._lock, contextlib.suppress(OSError):
            self._control.send(pickle.dumps({"preload": list(modules)}))

    def spawn(self, modules: Sequence[str] = ()) -> Child:
        """A new child, in which ``modules`` are already imported."""
        ours, theirs = socket.socketpair()
        log = tempfile.TemporaryFile()  # noqa: SIM115 (the child owns it)
        with ours, theirs:
            try:
                pid = self._ask({"spawn": list(modules)}, [theirs.fileno(), log.fileno()])
            except ChildLost:
                log.close()
                raise
            child = Child(self, pid, Connection(ours.detach()), log)
        self._children.add(child)
        return child

    def reap(self, child: Child) -> int | None:
        """The child's exit status, or None while it lives."""
        try:
            status: int | None = self._ask({"reap": child.pid})
        except ChildLost:  # its children were killed with it
            status = -9
        if status is not None:
            self._children.discard(child)
        return status

    def close(self) -> None:
        children = list(self._children)
        for child in children:
            child.kill()
        # Waiting lets whatever runs next find the GPUs free. A fork server busy with an import cannot answer.
        end = time.monotonic() + EXIT_SECONDS
        if not self._lock.locked():
            for child in children:
                child.stop(end - time.monotonic())
        self._process.kill()
        self._process.wait()
        self._control.close()


class Child:
    """A handle on one forked process, which runs the functions that it is sent."""

    def __init__(self, parent: ForkServer, pid: int, connection: Connection, log: IO[bytes]) -> None:
        self.pid, self.connection = pid, connection
        self._parent, self._log = parent, log
        self._stopping = threading.Lock()
        self._status: int | None = None
        self.output = ""
        """The end of the child's output. It is set by ``stop``."""

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(OSError):  # if the child is dead, ``answer`` reports it
            self.connection.send((function, arguments))

    def answer(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            time.sleep(0.05)  # let it finish dying of its own cause
            status = self.stop()
            raise ChildLost(
                "the process stopped answering" if status is None else describe_exit(status)
            ) from None

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        self.start(function, *arguments)
        if not self.connection.poll(seconds):
            raise ChildLost(f"no answer within {seconds:g} s")
        result: T = self.answer()
        return result

    def kill(self) -> None:
        if not self._log.closed:  # otherwise the pid may be another process's by now
            fork_server.kill_group(self.pid)

    def stop(self, seconds: float | None = None) -> int | None:
        """Kill the child's process group. Returns its status, or None if a wedged driver keeps it alive."""
        with self._stopping:
            if self._log.closed:
                return self._status
            self.kill()
            end = time.monotonic() + (EXIT_SECONDS if seconds is None else seconds)
            while (status := self._parent.reap(self)) is None and time.monotonic() < end:
                time.sleep(0.002)
            self._status = status
            with self._log as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                self.output = log.read().decode(errors="replace")
            return status
