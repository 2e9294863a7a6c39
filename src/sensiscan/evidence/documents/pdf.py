"""Reads the attachments of a PDF, and the media in its compressed or encrypted streams.

Streams are found by their keyword, so those of earlier revisions and of a truncated file are read
too. pypdf is loaded only if one may hold media. Plain JPEG streams are left to the carver.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sensiscan.evidence.archives.inflate import DeflateSource
from sensiscan.evidence.container_types import (
    CHANGED_REASON,
    TRUNCATED_REASON,
    ContainerError,
    ContainerLimitError,
)
from sensiscan.evidence.containers.sources import SourceSlice
from sensiscan.evidence.documents.base import Document, EmbeddedFile, MediaTest, wrap_bytes
from sensiscan.evidence.registry import FORMAT_MATCHER
from sensiscan.formats.container_signatures import RandomAccessSource
from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind

if TYPE_CHECKING:
    from sensiscan.evidence.documents.pdf_objects import PdfObjects

_KEYWORD, _END_KEYWORD = b"stream", b"endstream"
_KEYWORD_LINE = re.compile(rb"stream[ \t]*(?:\r\n|\n|\r)")
_OBJECT_NUMBERS = re.compile(rb"(\d{1,10})\s+(\d{1,5})\s*\Z")
_MAX_NUMBERS_BYTES, _MAX_DICTIONARY_BYTES, _TRAILER_BYTES = 24, 4096, 1 << 18
_ATTACHMENT = re.compile(rb"/EmbeddedFile\b|/Params\b|/Subtype\s*/\w+#2[Ff]")
_PICTURE_FILTER = re.compile(rb"/(?:DCT|JPX)Decode")
_WRAPPING_FILTER = re.compile(rb"/(?:Flate|LZW|ASCII85|ASCIIHex|RunLength)Decode")
# Pixels, fonts and the PDF's own tables.
_ORDINARY_STREAM = re.compile(rb"/BitsPerComponent|/ImageMask|/Length1|/XRef|/ObjStm|/BBox")


class _PdfStream(NamedTuple):
    number: int
    generation: int
    dictionary: bytes
    start: int


class PdfDocument(Document):
    def list_files(self, has_media: MediaTest) -> Iterator[EmbeddedFile]:
        end = 0
        for offset in self._find_all(_KEYWORD):
            if offset < end or not (stream := self._read_stream(offset)):
                continue
            if not self._is_candidate(stream):
                continue
            try:
                content, end = self._open_stream(stream)
                size, caveat = content.size, getattr(content, "failure", None)
                content = SourceSlice(content, 0, size)
                is_picture = _PICTURE_FILTER.search(stream.dictionary)
                name = "" if is_picture else self._objects.file_names.get(stream.number, "")
                if not has_media(content, name):
                    continue
            except ContainerLimitError:
                raise
            except ContainerError as error:
                self.unexamined = self.unexamined or error.reason
                continue
            self.consumed.append((stream.start, end))
            name = name.replace("/", "_") or f"object {stream.number}"
            caveat = caveat or (TRUNCATED_REASON if end >= self._source.size else None)
            yield EmbeddedFile(str(offset), name, stream.start, size, caveat)

    def open(self, key: str) -> RandomAccessSource:
        if not (stream := self._read_stream(int(key))):
            raise ContainerError(CHANGED_REASON)
        return self._open_stream(stream)[0]

    @cached_property
    def _objects(self) -> "PdfObjects":
        from sensiscan.evidence.documents.pdf_objects import PdfObjects

        return PdfObjects(self._source, self._monitor.heartbeat)

    @cached_property
    def _may_be_encrypted(self) -> bool:
        """A linearised file has a trailer at its start too."""
        offsets = {0, max(0, self._source.size - _TRAILER_BYTES)}
        return any(b"/Encrypt" in self._source.read_at(at, _TRAILER_BYTES) for at in offsets)

    def _read_stream(self, keyword_offset: int) -> _PdfStream | None:
        start = max(0, keyword_offset - _MAX_DICTIONARY_BYTES)
        text = self._source.read_at(start, keyword_offset - start)
        if not text.rstrip().endswith(b">>"):
            return None
        prefix, _, dictionary = text.rpartition(b"obj")
        # "obj" may occur in a name or a string of the dictionary.
        while prefix and not _OBJECT_NUMBERS.search(prefix[-_MAX_NUMBERS_BYTES:]):
            prefix = prefix.rpartition(b"obj")[0]
            dictionary = text[len(prefix) + len(b"obj") :]
        numbers = _OBJECT_NUMBERS.search(prefix[-_MAX_NUMBERS_BYTES:])
        line = _KEYWORD_LINE.match(self._source.read_at(keyword_offset, _MAX_NUMBERS_BYTES))
        if not numbers or not line:
            return None
        return _PdfStream(int(numbers[1]), int(numbers[2]), dictionary, keyword_offset + line.end())

    def _is_candidate(self, stream: _PdfStream) -> bool:
        if _PICTURE_FILTER.search(stream.dictionary):
            return bool(_WRAPPING_FILTER.search(stream.dictionary)) or self._may_be_encrypted
        if _ORDINARY_STREAM.search(stream.dictionary):
            return False
        if _ATTACHMENT.search(stream.dictionary):
            return True
        header = b""
        with suppress(zlib.error):
            compressed = self._source.read_at(stream.start, HEADER_BYTES)
            header = zlib.decompressobj().decompress(compressed, HEADER_BYTES)
        is_media = detect_media_kind(header, "") is not MediaKind.OTHER
        return is_media or header.startswith(b"%PDF-") or FORMAT_MATCHER.has_header_match(header)

    def _open_stream(self, stream: _PdfStream) -> tuple[RandomAccessSource, int]:
        """Return the decoded content, and the offset where the stream's data ends."""
        filters, length, has_parameters = self._objects.parse_dictionary(stream.dictionary)
        end = stream.start + (length or 0)
        if not length or length < 0 or _END_KEYWORD not in self._source.read_at(end, 16):
            end = next(self._find_all(_END_KEYWORD, stream.start), self._source.size)
        data = SourceSlice(self._source, stream.start, end - stream.start)
        if not (self._may_be_encrypted and self._objects.is_encrypted):
            outer_filters = [name for name in filters if name not in ("DCTDecode", "JPXDecode")]
            if not outer_filters:
                return data, end
            if outer_filters == ["FlateDecode"] and not has_parameters:
                return DeflateSource(data, zlib.MAX_WBITS, self._monitor), end
        content = self._objects.decode_stream(stream.number, stream.generation, filters)
        self._monitor.consume_budget(len(content))
        return wrap_bytes(content), end
