"""The main loop of a worker process."""

import ctypes
import multiprocessing
import os
import resource
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress

from sensiscan.passwords import install_passwords
from sensiscan.workers.heartbeat import Heartbeat, install_heartbeat, send_heartbeat
from sensiscan.workers.task import Task, execute_task

MESSAGE_HEADER = struct.Struct("!Q")
"""The length of the pickle that follows it."""

_PR_SET_PDEATHSIG = 1


def serve_tasks(
    connection: socket.socket,
    heartbeat: Heartbeat,
    warm_up: Task | None,
    passwords: tuple[str, ...],
) -> None:
    """Run the tasks that arrive on `connection`, one at a time, until it is closed."""
    # A core file would hold decoded evidence.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        # Unlike the thread below, this also ends a worker that is stuck holding the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    install_passwords(passwords)
    install_heartbeat(heartbeat)
    send_heartbeat()
    if warm_up:
        with suppress(Exception):  # The first task that needs the same thing reports the error.
            warm_up()
    connection.setblocking(True)
    with suppress(ConnectionError), connection.makefile("rb") as reader:
        while header := reader.read(MESSAGE_HEADER.size):
            connection.sendall(
                add_header(execute_task(reader.read(*MESSAGE_HEADER.unpack(header))))
            )


def add_header(payload: bytes) -> bytes:
    return MESSAGE_HEADER.pack(len(payload)) + payload


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
