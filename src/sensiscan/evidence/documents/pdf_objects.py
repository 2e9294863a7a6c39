"""Reads single objects of a PDF with pypdf, which would load a whole stream with its dictionary."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from pypdf import PdfReader
from pypdf.generic import IndirectObject, read_object

from sensiscan.evidence.container_types import ContainerError, describe_corruption
from sensiscan.evidence.containers.streams import SourceFile
from sensiscan.evidence.registry import describe_encryption
from sensiscan.formats.container_signatures import RandomAccessSource

# pypdf runs an external program on a temporary file for JBIG2, and needs Pillow for others.
_SAFE_FILTERS = {"FlateDecode", "LZWDecode", "ASCII85Decode", "ASCIIHexDecode", "RunLengthDecode"}
_SAFE_FILTERS |= {"DCTDecode", "JPXDecode", "Crypt"}
_MAX_DICTIONARY_BYTES = 4096

# Its warnings would go to the terminal, and can quote the evidence.
logging.getLogger("pypdf").setLevel(logging.CRITICAL + 1)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (ContainerError, OSError, MemoryError):
        raise
    except Exception as error:  # pypdf passes on whatever corrupt data causes.
        message = f"an embedded file is corrupt, or too large to decode ({type(error).__name__})"
        raise ContainerError(describe_corruption(message)) from error


class PdfObjects:
    def __init__(self, source: RandomAccessSource, heartbeat: Callable[[], None]) -> None:
        self._source, self._heartbeat = source, heartbeat

    @cached_property
    def _reader(self) -> Any:
        """None if the cross-reference table is lost. The empty password is the only one tried."""
        with suppress(ContainerError), _translate_errors():
            return PdfReader(SourceFile(self._source))
        return None

    @property
    def is_encrypted(self) -> bool:
        return not self._reader or bool(self._reader.is_encrypted)

    def parse_dictionary(self, text: bytes) -> tuple[list[str], int | None, bool]:
        """Return a stream's filters, its length, and whether the filters have parameters."""
        with _translate_errors():
            dictionary: Any = read_object(io.BytesIO(text.lstrip() + b" endobj"), self._reader)
            filters = dictionary["/Filter"] if "/Filter" in dictionary else []  # noqa: SIM401
            filters = filters if isinstance(filters, list) else [filters]
            length = None
            with suppress(ContainerError), _translate_errors():
                length = int(dictionary["/Length"])
            return [str(name)[1:] for name in filters], length, "/DecodeParms" in dictionary

    def decode_stream(self, number: int, generation: int, filters: list[str]) -> bytes:
        """Decrypt and decode a stream in memory, within pypdf's limits on size."""
        with _translate_errors():
            if not _SAFE_FILTERS.issuperset(filters):
                raise NotImplementedError
            if self._reader.is_encrypted and not self._has_empty_password:
                raise ContainerError(describe_encryption("a PDF with embedded files or pictures"))
            stream = self._reader.get_object(IndirectObject(number, generation, self._reader))
            self._reader.resolved_objects.pop((generation, number), None)
            return bytes(stream.get_data())

    @cached_property
    def _has_empty_password(self) -> bool:
        return bool(self._reader.decrypt(""))

    @cached_property
    def file_names(self) -> dict[int, str]:
        """The name of each embedded file, by the object number of its stream."""
        names: dict[int, str] = {}
        for number, generation in self._list_small_objects() if self._reader else ():
            self._heartbeat()
            with suppress(ContainerError), _translate_errors():
                reference = IndirectObject(number, generation, self._reader)
                names.update(_find_file_names(reference.get_object()))
        return names

    def _list_small_objects(self) -> Iterator[tuple[int, int]]:
        yield from ((number, 0) for number in list(self._reader.xref_objStm))
        for generation, offsets in list(self._reader.xref.items()):
            for number, offset in list(offsets.items()):
                text = self._source.read_at(max(0, offset), _MAX_DICTIONARY_BYTES)
                if b"stream" not in text.partition(b"endobj")[0].replace(b"octet-stream", b""):
                    yield number, generation


def _find_file_names(value: Any) -> Iterator[tuple[int, str]]:
    """Search for file specifications, without following references."""
    if isinstance(value, dict) and "/EF" in value:
        name = value["/UF"] if "/UF" in value else value["/F"]
        for reference in value["/EF"].values():
            yield reference.idnum, str(name)
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _find_file_names(child)
