"""Recognises media in hexadecimal and uuencoded text, which is reported and not decoded."""

import binascii
import re

from sensiscan.formats.carving.items import CarvedItem, create_remnant
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.signatures import is_file_start

HEX_MP4_START = rb"000000[12].66747970"
HEX_MATROSKA_START = rb"1[aA]45[dD][fF][aA]3"
UUENCODED_START = rb"begin [0-7][0-7][0-7] "

_MIN_TEXT_BYTES = 1 << 14
_HEX_TEXT = re.compile(rb"[0-9A-Fa-f\r\n]+")
_UUENCODED_TEXT = re.compile(rb".{1,300}\n(M[ -`]{60})\r?\n(?:M[ -`]{60}\r?\n){200}")


def parse_hex_video(format_name: str, source: CarvingSource, start: int) -> CarvedItem | None:
    text = source.read_at(start, _MIN_TEXT_BYTES)
    if len(text) < _MIN_TEXT_BYTES or not _HEX_TEXT.fullmatch(text):
        return None
    return create_remnant(start, start + len(text), f"hexadecimal {format_name}")


def parse_uuencoded_video(source: CarvingSource, start: int) -> CarvedItem | None:
    match = _UUENCODED_TEXT.match(source.read_at(start, _MIN_TEXT_BYTES))
    if not match or not is_file_start(binascii.a2b_uu(match[1])):
        return None
    return create_remnant(start, start + match.end(), "uuencoded")
