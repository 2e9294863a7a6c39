"""Tasks that fail inside a real worker."""

import ctypes
import gc
import os
import signal
import socket
import time
from pathlib import Path

from sensiscan.workers.heartbeat import send_heartbeat
from sensiscan.workers.main_loop import MESSAGE_HEADER


def crash_worker():
    send_heartbeat(75)
    os.kill(os.getpid(), signal.SIGKILL)


def crash_once(marker):
    if not Path(marker).exists():
        Path(marker).touch()
        crash_worker()
    return "recovered"


def crash_while_sending_result():
    (connection,) = (each for each in gc.get_objects() if type(each) is socket.socket)
    connection.sendall(MESSAGE_HEADER.pack(1000) + b"the start of a result")
    crash_worker()


def stall_worker(pid_file=None):
    if pid_file:
        Path(pid_file).write_text(str(os.getpid()))
    # PyDLL keeps the GIL, as a stuck decoder may.
    ctypes.PyDLL(None).sleep(60)


def run_with_heartbeat(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        send_heartbeat()
        time.sleep(0.02)
    return "done"


def allocate_memory():
    buffer = b"x" * (300 << 20)
    run_with_heartbeat(30)
    return len(buffer)


def analyse_or_crash(request):
    from sensiscan.scan.worker_tasks import analyse_file

    if request.name.startswith("poison"):
        crash_worker()
    return analyse_file(request)


def analyse_or_kill_dask_worker(request):
    """A file named "always" kills it each time, and one named "once" the first time."""
    from sensiscan.scan.worker_tasks import analyse_file

    marker = Path(request.locator.host).parents[1] / "killed"
    if request.name.startswith("always") or (
        request.name.startswith("once") and not marker.exists()
    ):
        marker.touch()
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    return analyse_file(request)


def analyse_or_hang(request):
    """A file named "hang" writes the id of its process next to the drive, and hangs."""
    from sensiscan.scan.worker_tasks import analyse_file

    if request.name.startswith("hang"):
        (Path(request.locator.host).parents[1] / "pid").write_text(f"{os.getpid()}\n")
        time.sleep(60)
    return analyse_file(request)


def raise_key_error(request):
    """The exception's message quotes the file's content."""
    raise KeyError(Path(request.locator.host).read_bytes()[:16])
