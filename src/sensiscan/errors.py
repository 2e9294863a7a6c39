"""Failures that a user can act on. The command line prints each as one line."""


class SensiscanError(Exception):
    """The job could not be done; the message names the cause."""


class UsageError(SensiscanError):
    """The request itself is wrong, such as a path that does not exist."""


class ModelError(SensiscanError):
    """A model is missing, damaged or wrongly described."""


class CaseError(SensiscanError):
    """A case cannot be opened, read or written."""


class DatasetError(SensiscanError):
    """An annotated directory cannot be trained or evaluated on."""
