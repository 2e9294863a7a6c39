"""The worker's side of a repair that needs other files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from sensiscan.evidence.containers import ContainerError
from sensiscan.evidence.failures import FileChangedError
from sensiscan.evidence.locator import Locator
from sensiscan.scan.file_access import open_unchanged
from sensiscan.types import DecodingHints
from sensiscan.workers.heartbeat import send_heartbeat


class FileAddress(NamedTuple):
    locator: Locator
    stat_signature: str | None


class RepairInputs(NamedTuple):
    hints: DecodingHints
    spans: Mapping[str, FileAddress]
    """By SHA-256."""


@contextmanager
def apply_repair(file: BinaryIO, inputs: RepairInputs | None) -> Iterator[BinaryIO]:
    if inputs is None:
        yield file
        return
    from sensiscan.formats.repair.hinted_file import join_spans

    def open_span(sha256: str) -> AbstractContextManager[BinaryIO]:
        if sha256 not in inputs.spans:
            raise FileChangedError("a cache span that continues it is no longer there")
        return open_unchanged(*inputs.spans[sha256])

    with join_spans(file, inputs.hints, open_span) as joined:
        yield joined


def find_reference(
    address: FileAddress, inputs: RepairInputs, candidates: Sequence[FileAddress]
) -> bytes | None:
    """Return b"" if the file decodes without a reference, and None if it does with none."""
    from sensiscan.media.demuxer_input import DemuxerInput
    from sensiscan.media.repair import select_reference

    with open_unchanged(*address) as stream, apply_repair(stream, inputs) as file:
        references = filter(None, map(_read_reference, candidates))
        return select_reference(DemuxerInput(file, send_heartbeat), references)


@lru_cache(maxsize=256)
def _read_reference(address: FileAddress) -> bytes | None:
    from sensiscan.formats.repair.references import extract_reference
    from sensiscan.media.demuxer_input import DemuxerInput

    # Its own row reports why a file cannot be read.
    with suppress(OSError, ContainerError), open_unchanged(*address) as stream:
        return extract_reference(DemuxerInput(stream, send_heartbeat).create_reader())
    return None
