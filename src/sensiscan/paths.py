"""Path arguments of the public API."""

import os
from collections.abc import Iterable

AnyPath = str | os.PathLike[str]


def list_paths(paths: AnyPath | Iterable[AnyPath]) -> list[AnyPath]:
    """Accept a single path wherever several are taken. A string is not iterated."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
