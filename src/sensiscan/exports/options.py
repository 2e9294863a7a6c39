"""The options and the result of an export."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from sensiscan.workers.limits import Limits

DEFAULT_ENTRY_LIMIT = 2000
"""The number of files that an HTML report shows in full."""


class ImageMode(StrEnum):
    NONE = "none"
    BLURRED = "blurred"
    CLEAR = "clear"


@dataclass(frozen=True, slots=True)
class ExportOptions:
    images: ImageMode
    limit: int
    separator: str
    moved: Mapping[str, str] | str | None
    author: str
    limits: Limits
    on_progress: Callable[[int, int], None]
    lab: str = ""
    conclusions: str = ""


@dataclass(slots=True)
class ExportResult:
    count: int
    unit: str
    """What `count` counts: row, file, clip or record."""
    warnings: list[str] = field(default_factory=list)
    """They may contain file names, so they are untrusted text."""
    complete: bool = True
    """False if some of the selected files could not be copied."""
    sha256: str = ""
    """The hash of the output; for copies and clips, of their manifest."""


WriteExport = Callable[[Path], ExportResult]
"""Writes a prepared export to a temporary path."""
