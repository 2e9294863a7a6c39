"""Distinguishes a task's own errors from those of the node that runs it."""

import pickle
from collections.abc import Callable
from typing import Any

from sensiscan.workers.task import WorkerSetupError

health_checks: list[Callable[[], None]] = []
"""Set by a process's initializer and run after a task raises. Each may raise `WorkerSetupError`."""


def run_checked_task(pickled_task: bytes) -> Any:
    """The task is unpickled here, so that a missing module is caught too."""
    try:
        return pickle.loads(pickled_task)()
    except ImportError as error:
        raise WorkerSetupError(f"its installation is incomplete: {error}") from error
    except Exception:
        for check in health_checks:
            check()
        raise
