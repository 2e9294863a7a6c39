"""The heartbeat by which a worker shows that its task is making progress."""

import ctypes


class Heartbeat(ctypes.Structure):
    """Lives in shared memory, so that a heartbeat costs the parent nothing."""

    _fields_ = (("count", ctypes.c_uint64), ("position_seconds", ctypes.c_double))
    count: int
    position_seconds: float


_heartbeat = Heartbeat()


def install_heartbeat(heartbeat: Heartbeat) -> None:
    global _heartbeat
    _heartbeat = heartbeat


def send_heartbeat(position_seconds: float | None = None) -> None:
    """Reset the stall timeout, and optionally report the position reached in the input."""
    _heartbeat.count += 1
    if position_seconds is not None:
        _heartbeat.position_seconds = position_seconds
