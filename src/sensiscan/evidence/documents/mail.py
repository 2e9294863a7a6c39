"""Reads the attachments of an e-mail message, or of each message in an mbox."""

import email
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from itertools import chain, pairwise
from typing import NamedTuple

from sensiscan.evidence.container_types import CHANGED_REASON, ContainerError, ReadMonitor
from sensiscan.evidence.documents.base import Document, EmbeddedFile, MediaTest, wrap_bytes
from sensiscan.formats.container_signatures import RandomAccessSource

MAX_MESSAGE_BYTES = 128 << 20
"""Parsing takes several times this memory. A larger message is left to the carver."""
_MBOX_SEPARATOR = b"\nFrom "
# Some writers do not escape "From " in a body, so a field must follow.
_MBOX_SEPARATOR_LINE = re.compile(rb"From [^\n]*\n[\w-]+:")
_MAX_LINE_BYTES = 1024
_PREFIX = re.compile(rb"\xef\xbb\xbf|\d+ *\n|")  # a byte-order mark, or Apple Mail's byte count
# Separate, because a pattern that starts with a literal is searched for much faster.
_ATTACHMENT_FIELDS = (
    re.compile(rb"content-type:\s*(?!text/|multipart/)\w"),
    re.compile(rb";\s*(?:file)?name[*=]"),
)
_LOCATOR_CHARACTERS = 256


class _MessagePart(NamedTuple):
    file_name: str
    offset: int
    content: bytes


class Mailbox(Document):
    def __init__(self, source: RandomAccessSource, monitor: ReadMonitor) -> None:
        super().__init__(source, monitor)
        self._cached_message: tuple[int, list[_MessagePart]] = -1, []

    def list_files(self, has_media: MediaTest) -> Iterator[EmbeddedFile]:
        is_mbox = self._starts_message(0)
        separators = self._find_all(_MBOX_SEPARATOR) if is_mbox else ()
        starts = filter(self._starts_message, (offset + 1 for offset in separators))
        for number, (start, end) in enumerate(pairwise(chain([0], starts, [self._source.size])), 1):
            directory, has_files = f"message {number}/" if is_mbox else "", False
            for index, (file_name, offset, content) in enumerate(self._read_parts(start, end)):
                if has_media(wrap_bytes(content), file_name):
                    name = directory + (file_name or f"part {index + 1}")
                    yield EmbeddedFile(f"{start}:{end}:{index}", name, offset, len(content))
                    has_files = True
            if has_files:
                self.consumed.append((start, end))

    def open(self, key: str) -> RandomAccessSource:
        start, end, index = map(int, key.split(":"))
        if self._cached_message[0] != start:
            self._cached_message = start, self._read_parts(start, end)
        if index >= len(parts := self._cached_message[1]):
            raise ContainerError(CHANGED_REASON)
        return wrap_bytes(parts[index].content)

    def _starts_message(self, offset: int) -> bool:
        return bool(_MBOX_SEPARATOR_LINE.match(self._source.read_at(offset, _MAX_LINE_BYTES)))

    def _read_parts(self, start: int, end: int) -> list[_MessagePart]:
        """Return no parts for a message that has only text, or that cannot be parsed."""
        self._monitor.heartbeat()
        data = self._source.read_at(start, end - start) if end - start <= MAX_MESSAGE_BYTES else b""
        lowercase_data = data.lower()
        if not any(field.search(lowercase_data) for field in _ATTACHMENT_FIELDS):
            return []
        parts, position = [], 0
        with suppress(RecursionError, MessageError, ValueError, LookupError):
            message = email.message_from_bytes(_PREFIX.sub(b"", data, count=1))
            for file_name, encoded, content in _decode_parts(message):
                index = data.find(_encode_text(encoded[:_LOCATOR_CHARACTERS]), position)
                parts.append(_MessagePart(file_name, start + max(index, position), content))
                position = position if index < 0 else index + len(encoded)
            return parts
        return []


def _decode_parts(message: Message) -> Iterator[tuple[str, str, bytes]]:
    """Yield the file name, the text and the content of each part, and of any text around them."""
    if not message.is_multipart():
        content = message.get_payload(decode=True)
        if isinstance(content, bytes):
            # `get_payload()` would replace the bytes that are not ASCII.
            yield _decode_file_name(message), vars(message)["_payload"], content
        return
    if message.preamble:
        yield "", message.preamble, _encode_text(message.preamble)
    for part in message.get_payload():
        if isinstance(part, Message):
            yield from _decode_parts(part)
    if message.epilogue:
        yield "", message.epilogue, _encode_text(message.epilogue)


def _encode_text(text: str) -> bytes:
    return text.encode("ascii", "surrogateescape")


def _decode_file_name(part: Message) -> str:
    name = ""
    with suppress(MessageError, ValueError, LookupError):
        name = part.get_filename("")
        name = str(make_header(decode_header(name)))
    return name.replace("/", "_")
