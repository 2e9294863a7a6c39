"""Converts a file's exception to its `Reason`, so that no single file can stop a scan."""

from sensiscan.evidence.containers import ContainerError
from sensiscan.reasons import Reason, ReasonCode
from sensiscan.workers.task import WorkerFailedError


class FileChangedError(OSError):
    """A file's stat signature differs from the one recorded at its discovery."""


def describe_failure(error: Exception) -> Reason:
    match error:
        case WorkerFailedError():
            return ReasonCode.WORKER_FAILED.describe(f"{error} (tried twice)")
        case ContainerError():
            return error.reason
        case FileChangedError():
            return ReasonCode.FILE_CHANGED.describe(f"could not be read: {error}")
        case OSError():
            return ReasonCode.READ_ERROR.describe(f"could not be read: {error.strerror or error}")
    return ReasonCode.INTERNAL_ERROR.describe(f"unexpected error: {type(error).__name__}: {error}")
