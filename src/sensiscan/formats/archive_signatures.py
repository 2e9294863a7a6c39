"""Signatures of the archives and documents whose magic number is short or absent."""

import re
import stat
import struct

from sensiscan.formats.container_signatures import ContainerSignature

_ASCII_CPIO_HEADER = re.compile(rb"0707(?:0[127]|27)[0-9A-Fa-f]{28}[0-9A-Fa-fm][0-9A-Fa-f]{41}")
_BINARY_CPIO_LAYOUTS = {b"\xc7\x71": "<6xH12xH4x", b"\x71\xc7": ">6xH12xH4x"}  # mode, name size
_BINARY_CPIO_HEADER_BYTES = 26
# Properties, dictionary size, content size or -1, and the range coder's first byte.
_LZMA_HEADER = re.compile(
    rb"[\0-\xe0](?!\0{4})\0[\0\x10\x18\x20\x30\x40\x60\x80\xc0]..(?:\xff{8}|(?!\0{5}).{5}\0{3})\0",
    re.DOTALL,
)
_DEFAULT_LZMA_PROPERTIES = 0x5D
_LZMA_SAMPLE_BYTES, _MIN_DISTINCT_LZMA_VALUES = 256, 128
# The first line is an mbox separator or a field, after Apple Mail's byte count if there is one.
_MAIL_START = re.compile(rb"(?:\xef\xbb\xbf|\d+ *\n)?(?:(From \S+ )|[A-Za-z][\w-]{0,70}:[ \t\r\n])")
_MAIL_FIELD = re.compile(
    rb"^(?:from|received|mime-version|message-id|return-path|delivered-to):", re.I | re.MULTILINE
)
_MIME_CONTENT = re.compile(rb"multipart/|message/|content-transfer-encoding", re.IGNORECASE)
_BLANK_LINE = re.compile(rb"\n\r?\n")


def has_cpio_header(header: bytes) -> bool:
    if not (layout := _BINARY_CPIO_LAYOUTS.get(header[:2])):
        return bool(_ASCII_CPIO_HEADER.match(header))
    if len(header) <= _BINARY_CPIO_HEADER_BYTES:
        return False
    mode, name_size = struct.unpack_from(layout, header)
    name_end = header.find(b"\0", _BINARY_CPIO_HEADER_BYTES) + 1
    is_terminated = name_size > 1 and name_end == _BINARY_CPIO_HEADER_BYTES + name_size
    return is_terminated and bool(stat.S_IFMT(mode))


def _has_lzma_header(header: bytes) -> bool:
    if not (match := _LZMA_HEADER.match(header)):
        return False
    # With unusual properties, the header alone also matches many tables of integers.
    sample = header[match.end() :][:_LZMA_SAMPLE_BYTES]
    return header[0] == _DEFAULT_LZMA_PROPERTIES or len(set(sample)) >= _MIN_DISTINCT_LZMA_VALUES


def has_mail_header(header: bytes) -> bool:
    """Match an mbox, or a message that may have an attachment."""
    if not (start := _MAIL_START.match(header)):
        return False
    is_mbox = bool(start[1])
    fields, *body = _BLANK_LINE.split(header, maxsplit=1)
    may_have_attachment = is_mbox or not body or _MIME_CONTENT.search(fields)
    return bool(may_have_attachment and _MAIL_FIELD.search(fields))


CPIO_SIGNATURE = ContainerSignature(check_header=has_cpio_header)
LZMA_SIGNATURE = ContainerSignature(check_header=_has_lzma_header)
