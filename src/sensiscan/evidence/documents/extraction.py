"""Recognises a document, and selects the files in it that may hold media."""

import pkgutil
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

from sensiscan.evidence.archives.inflate import GZIP_WBITS, DeflateSource
from sensiscan.evidence.carving.carved_files import MIN_PICTURE_BYTES, CarvedFile, is_icon
from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    ByteRange,
    ContainerError,
    ReadMonitor,
)
from sensiscan.evidence.containers import listing
from sensiscan.evidence.containers.carved_steps import DOCUMENT_STEP_PREFIX
from sensiscan.evidence.documents.base import Document, EmbeddedFile
from sensiscan.evidence.registry import FORMAT_MATCHER
from sensiscan.formats.archive_signatures import has_mail_header
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.reasons import Reason, ReasonCode, join_reasons

_DOCUMENT_FORMATS: list[tuple[Callable[[bytes], object], str]] = [
    (re.compile(rb"SQLite format 3\0").match, "sqlite:SqliteDatabase"),
    (re.compile(rb"\x37\x7f\x06[\x82\x83]").match, "sqlite_log:SqliteLog"),
    (re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-").match, "pdf:PdfDocument"),
    (has_mail_header, "mail:Mailbox"),
]
_GZIP_MAGIC = b"\x1f\x8b\x08"
_MAX_TEST_DEPTH = 3
_MIN_UNVALIDATED_BYTES = 1 << 15
"""A smaller part without a name needs more than a signature, which can occur by chance."""
_MAX_NAME_CHARACTERS = 1024


class Extraction(NamedTuple):
    files: Sequence[CarvedFile] = ()
    consumed: Sequence[ByteRange] = ()
    unexamined: Reason | None = None


def extract_files(
    source: RandomAccessSource, header: bytes, max_count: int, heartbeat: Callable[[], None]
) -> Extraction:
    """List up to `max_count` files. The result is empty if `source` is not a document."""
    budget = listing.BASE_EXPANSION_BYTES + source.size * listing.MAX_EXPANSION_RATIO
    monitor = ReadMonitor(heartbeat, budget)
    if not (document := _open_document(source, header, monitor)):
        return Extraction()
    files, reason = [], None
    try:
        embedded_files = document.list_files(partial(_may_hold_media, monitor, 0))
        for file in islice(embedded_files, max_count):
            files.append(_describe_file(file))
        if next(embedded_files, None):
            message = f"over the limit of {max_count:,} embedded files; the rest is not extracted"
            reason = ReasonCode.LIMIT_EXCEEDED.describe(message)
    except ContainerError as error:
        reason = error.reason
    return Extraction(files, document.consumed, join_reasons(document.unexamined, reason))


def open_embedded_file(parent: RandomAccessSource, key: str) -> RandomAccessSource:
    return _get_document(parent).open(key)  # type: ignore[arg-type]  # Hashed by identity.


@lru_cache(maxsize=4)
def _get_document(source: RandomAccessSource) -> Document:
    if not (document := _open_document(source, source.read_at(0, HEADER_BYTES), ReadMonitor())):
        raise ContainerError(CHANGED_REASON)
    return document


def _open_document(
    source: RandomAccessSource, header: bytes, monitor: ReadMonitor
) -> Document | None:
    for matches, opener in _DOCUMENT_FORMATS:
        if matches(header):
            document: Document = pkgutil.resolve_name(f"{__package__}.{opener}")(source, monitor)
            return document
    return None


def _describe_file(file: EmbeddedFile) -> CarvedFile:
    name = escape_invalid_utf8(file.name[-_MAX_NAME_CHARACTERS:]).replace("\0", "")
    step = DOCUMENT_STEP_PREFIX + file.key
    return CarvedFile(step, name, file.offset, file.size, False, file.caveat)


def _may_hold_media(monitor: ReadMonitor, depth: int, part: RandomAccessSource, name: str) -> bool:
    """Test the content, so that text, icons and other ordinary parts get no row."""
    from sensiscan.formats import carving

    header = part.read_at(0, HEADER_BYTES)
    if header.startswith(_GZIP_MAGIC) and depth < _MAX_TEST_DEPTH:
        content = DeflateSource(part, GZIP_WBITS, monitor)
        # Reading the size sets `failure`.
        if content.size and not content.failure and content.input_end in (None, part.size):
            return _may_hold_media(monitor, depth + 1, content, name.removesuffix(".gz"))
    kind = detect_media_kind(header, name)
    is_icon_sized = part.size < MIN_PICTURE_BYTES
    if is_icon_sized and (kind is MediaKind.PICTURE or header.startswith(b"GIF") or not header):
        return False
    if is_icon_sized and kind is MediaKind.OTHER and not name:
        return False  # A database can have millions of such values, which are not worth carving.
    if (name or part.size >= _MIN_UNVALIDATED_BYTES) and (
        kind is not MediaKind.OTHER or FORMAT_MATCHER.match(header, name, part)
    ):
        return True
    if document := _open_document(part, header, monitor):
        files = document.list_files(partial(_may_hold_media, monitor, depth + 1))
        if depth >= _MAX_TEST_DEPTH or any(files) or document.unexamined:
            return True
    items = carving.carve_range(part.read_at, part.size, heartbeat=monitor.heartbeat)
    return not all(map(is_icon, items))
