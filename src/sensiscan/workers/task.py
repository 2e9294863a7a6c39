"""Tasks, their states and errors, and the serialization of their results."""

import pickle
import traceback
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from sensiscan.errors import SensiscanError

Task = Callable[[], Any]
"""A picklable callable that runs in a worker process."""


class TaskState(Enum):
    """The state of a task. It goes from QUEUED to RUNNING, and then to one of the others.

    QUEUED: it waits for a worker.
    RUNNING: it was sent to a worker, and its result has not arrived.
    SUCCEEDED: it returned a value.
    RAISED: it raised an exception, which is re-raised in the parent. It is not retried.
    CRASHED: its process ended by a signal or exited. It is retried once.
    TIMED_OUT: its process sent no heartbeat for `stall_seconds` and was killed. It is retried once.
    OUT_OF_MEMORY: its process exceeded `memory_mb` and was killed. It is retried once.
    DISCONNECTED: its worker went away, possibly for an unrelated reason. It is queued again; from
        the third time on, that counts as CRASHED.
    REJECTED: a busy or closed cluster worker returned it without starting it. It is queued again.
    """

    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    RAISED = auto()
    CRASHED = auto()
    TIMED_OUT = auto()
    OUT_OF_MEMORY = auto()
    DISCONNECTED = auto()
    REJECTED = auto()


class WorkerFailedError(Exception):
    """A task ended without a result or an exception of its own; `state` says how."""

    def __init__(self, message: str, state: TaskState = TaskState.CRASHED) -> None:
        super().__init__(message)
        self.state = state

    @property
    def is_caused_by_task(self) -> bool:
        return self.state not in (TaskState.DISCONNECTED, TaskState.REJECTED)


class WorkerSetupError(SensiscanError):
    """A worker cannot run any task. It is never attributed to a task's input."""


def execute_task(payload: bytes | bytearray) -> bytes:
    """Run a pickled task, and return its serialized result or exception."""
    try:
        return pickle.dumps((pickle.loads(payload)(), None, None))
    except Exception as error:
        return serialize_error(error)


def serialize_error(error: Exception) -> bytes:
    return pickle.dumps((None, error, format_traceback(error)))


def deserialize_result(payload: bytes | bytearray) -> Any:
    """Return the task's result, or raise its exception with `worker_traceback` set."""
    result, error, worker_traceback = pickle.loads(payload)
    if error is None:
        return result
    error.worker_traceback = worker_traceback
    raise error


def format_traceback(error: BaseException) -> str:
    """Format the frames and types of an exception chain, as of the process that raised it.

    Messages are omitted, because they can quote the bytes that were being parsed.
    """
    if worker_traceback := getattr(error, "worker_traceback", None):
        return str(worker_traceback)
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return "\nwhich led to:\n".join(
        "Traceback (most recent call last):\n"
        f"{''.join(traceback.format_tb(link.__traceback__))}{type(link).__qualname__}"
        for link in reversed(chain)
    )
