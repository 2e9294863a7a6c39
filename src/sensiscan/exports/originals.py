"""Opens a case's files from the evidence, only if their content still matches the stored hash."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from sensiscan.case.exhibits import resolve_mounts
from sensiscan.case.reader import Case
from sensiscan.case.records import FileRecord
from sensiscan.errors import SensiscanError
from sensiscan.evidence.containers import ContainerError
from sensiscan.evidence.failures import describe_failure
from sensiscan.evidence.locator import Locator, open_locator
from sensiscan.evidence.mounts import relocate_path
from sensiscan.evidence.walk import compute_stat_signature
from sensiscan.types import DecodingHints

MISSING_MESSAGE = "the evidence is not mounted, or the file is no longer there"
_CHANGED_MESSAGE = "its content no longer matches the stored hash"

_BLOCK_BYTES = 1 << 20
_verified_files: set[tuple[str, Locator, str]] = set()
"""The (SHA-256, locator, stat signature) of each file that this process has hashed."""


class OriginalUnavailableError(SensiscanError):
    """A file cannot be read from the evidence. The message gives the cause, not the path."""


class OriginalFile(NamedTuple):
    """A content and the locators of all its copies. It can be sent to a worker."""

    sha256: str
    locators: tuple[Locator, ...]
    hints: DecodingHints | None = None
    spans: tuple["OriginalFile", ...] = ()
    """The files that `hints.spans` names."""

    @property
    def is_present(self) -> bool:
        return any(os.path.lexists(locator.host) for locator in self.locators)


class OriginalResolver:
    def __init__(
        self, case: Case, moved: Mapping[str, str] | str | None = None, label: str | None = None
    ) -> None:
        """`moved` maps scanned paths to their current paths, as for `verify`."""
        self._case = case
        self._mounts = resolve_mounts(case.list_exhibits(), None)
        self._mounts |= resolve_mounts(case.list_exhibits(label), moved)
        self.root_paths = sorted(
            {path for paths in self._mounts.values() for path in paths.values()}
        )

    def resolve(self, file: FileRecord) -> OriginalFile:
        if not file.sha256:
            raise OriginalUnavailableError("the scan did not hash it")
        locators = (
            copy.locator._replace(
                host=relocate_path(copy.locator.host, self._mounts[copy.exhibit_id])
            )
            for copy in [file, *self._case.copies(file)]
        )
        hints = (file.facts.hints or DecodingHints()) if file.facts else None
        span_files = (self._case.find(span.sha256) for span in hints.spans) if hints else ()
        # A span's own hints are not followed: they could lead back to this file.
        spans = tuple(self.resolve(replace(files[0], facts=None)) for files in span_files if files)
        return OriginalFile(file.sha256, tuple(locators), hints, spans)


@contextmanager
def open_original_video(
    original: OriginalFile, heartbeat: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """Like `open_original`, but with what the decoder needs to repair the file as the scan did."""
    from sensiscan.formats.repair.hinted_file import join_spans

    spans = {span.sha256: span for span in original.spans}

    def open_span(sha256: str) -> AbstractContextManager[BinaryIO]:
        return open_original(spans.get(sha256, OriginalFile(sha256, ())), heartbeat)

    with open_original(original, heartbeat) as stream:
        if original.hints is None:
            yield stream
        else:
            with join_spans(stream, original.hints, open_span) as joined:
                yield joined


@contextmanager
def open_original(
    original: OriginalFile, heartbeat: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """Open the first copy that matches the hash, or raise `OriginalUnavailableError`.

    A process hashes a file once, and again only if the file or its container changes.
    """
    messages = []
    for locator in original.locators:
        with ExitStack() as stack:
            try:
                signature = compute_stat_signature(locator.host, include_inode=True)
                stream = stack.enter_context(open_locator(locator, heartbeat))
                key = original.sha256, locator, signature
                is_verified = key in _verified_files
                if not is_verified and compute_sha256(stream, heartbeat) != original.sha256:
                    messages.append(_CHANGED_MESSAGE)
                    continue
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, ContainerError) as error:
                messages.append(describe_failure(error).message)
                continue
            _verified_files.add(key)
            stream.seek(0)
            yield stream
            if compute_stat_signature(locator.host, include_inode=True) != signature:
                raise OriginalUnavailableError(_CHANGED_MESSAGE)
            return
    raise OriginalUnavailableError(messages[0] if messages else MISSING_MESSAGE)


def compute_sha256(stream: BinaryIO, heartbeat: Callable[[], None] = lambda: None) -> str:
    digest = hashlib.sha256()
    while block := stream.read(_BLOCK_BYTES):
        digest.update(block)
        heartbeat()
    return digest.hexdigest()
