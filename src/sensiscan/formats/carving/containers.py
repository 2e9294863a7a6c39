"""Finds the end of Matroska, AVI, FLV, ASF, Ogg, MXF, RealMedia and IVF files, or of their rest."""

import re
import struct

from sensiscan.formats.carving.framing import Framing, follow_framing
from sensiscan.formats.carving.items import CarvedItem, CarvedKind, create_item, create_remnant
from sensiscan.formats.carving.source import CarvingSource
from sensiscan.formats.signatures import HEADER_BYTES

_MIN_FILE_ELEMENTS, _MIN_REMNANT_ELEMENTS, _MIN_REMNANT_BYTES = 3, 6, 2048


def _create_video(
    source: CarvingSource, start: int, format_name: str, framing: Framing
) -> CarvedItem | None:
    """A damaged file keeps its declared end, because a demuxer can resume after the damage."""
    if framing.element_count < _MIN_FILE_ELEMENTS:
        return None
    end = framing.end
    is_certain = framing.declared_end is not None and 0 <= end - framing.declared_end <= 1
    if framing.declared_end is not None and end < framing.declared_end:
        end = min(framing.declared_end, source.size)
    return create_item(
        start,
        end,
        format_name,
        CarvedKind.VIDEO,
        is_certain=is_certain,
        verified_end=end if is_certain else framing.last_header + 1,
        opaque_ranges=framing.opaque_ranges,
    )


def _create_framed_remnant(start: int, format_name: str, framing: Framing) -> CarvedItem | None:
    is_long = framing.last_header - start >= _MIN_REMNANT_BYTES
    if framing.element_count < _MIN_REMNANT_ELEMENTS or not is_long:
        return None
    return create_remnant(start, framing.end, format_name, framing.last_header + 1)


_EBML_ID, _MAX_EBML_HEADER_BYTES = b"\x1a\x45\xdf\xa3", 128
_MATROSKA_OPAQUE_IDS = (
    b"\xec",
    b"\x19\x41\xa4\x69",
    b"\x12\x54\xc3\x67",
)  # Void, Attachments, Tags
# Outside a sized parent, one random byte would pass as these: Void, CRC-32, and a cluster's fields.
_MATROSKA_SHORT_IDS, _MAX_MATROSKA_FIELD_BYTES = b"\xbf\xe7\xa7\xab\xaf", 17
_MAX_UNSIZED_BLOCK_BYTES = 1 << 26


def _follow_matroska(source: CarvingSource, start: int) -> Framing:
    def accept_element(offset: int, header: bytes, length: int) -> bool:
        if header[0] in _MATROSKA_SHORT_IDS:
            return length <= _MAX_MATROSKA_FIELD_BYTES
        if header.startswith(_EBML_ID):
            return offset == start
        return length <= _MAX_UNSIZED_BLOCK_BYTES or offset + length <= source.size

    return follow_framing(
        source,
        start,
        "matroska",
        accept_element=accept_element,
        is_opaque=lambda header: header.startswith(_MATROSKA_OPAQUE_IDS),
    )


def parse_matroska(source: CarvingSource, start: int) -> CarvedItem | None:
    header = source.read_at(start, _MAX_EBML_HEADER_BYTES)
    if b"webm" not in header and b"matroska" not in header:
        return None
    format_name = "webm" if b"webm" in header else "mkv"
    return _create_video(source, start, format_name, _follow_matroska(source, start))


def parse_matroska_clusters(source: CarvingSource, start: int) -> CarvedItem | None:
    return _create_framed_remnant(start, "mkv", _follow_matroska(source, start))


_AVI_UNSIZED_HEADER = b"RIFF\0\0\0\0AVI "
_AVI_KNOWN_TAG = re.compile(rb"\d\d[a-z]{2}|ix\d\d|LIST|JUNK|idx1|indx|avih|str[hfdn]|vprp|dmlh")
_RIFF_UNKNOWN_SIZES = (b"\0\0\0\0", b"\xff\xff\xff\xff")


def _is_avi_chunk(offset: int, header: bytes, length: int) -> bool:
    return bool(_AVI_KNOWN_TAG.match(header))


def parse_avi(source: CarvingSource, start: int) -> CarvedItem | None:
    has_size = source.read_at(start + 4, 4) not in _RIFF_UNKNOWN_SIZES

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        return has_size or length <= HEADER_BYTES or _is_avi_chunk(offset, header, length)

    framing = follow_framing(
        source,
        start,
        "avi",
        accept_element=accept_element,
        is_opaque=lambda header: header.startswith(b"JUNK") or not _AVI_KNOWN_TAG.match(header),
    )
    if has_size and framing.report.end_offset:  # Also the end of the last OpenDML segment.
        framing.declared_end = start + framing.report.end_offset
    return _create_video(source, start, "avi", framing)


def parse_avi_chunks(source: CarvingSource, start: int) -> CarvedItem | None:
    framing = follow_framing(
        source, start, "avi", prefix=_AVI_UNSIZED_HEADER, accept_element=_is_avi_chunk
    )
    return _create_framed_remnant(start, "avi", framing)


_FLV_HEADER, _FLV_SCRIPT_TAG = b"FLV\x01\x01\0\0\0\x09\0\0\0\0", b"\x12"


def parse_flv(source: CarvingSource, start: int) -> CarvedItem | None:
    framing = follow_framing(
        source, start, "flv", is_opaque=lambda header: header.startswith(_FLV_SCRIPT_TAG)
    )
    if framing.report.has_valid_end and framing.end == source.size:
        framing.declared_end = source.size
    return _create_video(source, start, "flv", framing)


def parse_flv_tags(source: CarvingSource, start: int) -> CarvedItem | None:
    framing = follow_framing(source, start, "flv", prefix=_FLV_HEADER)
    return _create_framed_remnant(start, "flv", framing)


_ASF_OBJECT_HEADER = struct.Struct("<4s12xQ")  # The start of the GUID, and the size.
_ASF_DATA_ID = bytes.fromhex("3626b275")
# Simple index, index, media object index, timecode index.
_ASF_INDEX_IDS = set(map(bytes.fromhex, ("90080033", "d329e2d6", "f803b1fe", "d03fb73c")))


def parse_asf(source: CarvingSource, start: int) -> CarvedItem | None:
    def read_object_header(offset: int) -> tuple[bytes, int]:
        object_id, size = _ASF_OBJECT_HEADER.unpack(
            source.read_padded(offset, _ASF_OBJECT_HEADER.size)
        )
        return object_id, size

    data_start = start + read_object_header(start)[1]
    if read_object_header(data_start)[0] != _ASF_DATA_ID:
        return None
    framing = follow_framing(source, start, "asf")
    source.add_opaque_range(framing.opaque_ranges, start + _ASF_OBJECT_HEADER.size, data_start)
    if not framing.element_count and framing.declared_end:  # Its packets have no fixed prefix.
        framing.end = min(framing.declared_end, source.size)
    framing.element_count += _MIN_FILE_ELEMENTS if framing.end > data_start else 0
    if framing.declared_end in (None, framing.end):
        while (index := read_object_header(framing.end))[0] in _ASF_INDEX_IDS:
            if not _ASF_OBJECT_HEADER.size <= index[1] <= source.size - framing.end:
                break
            framing.end = framing.declared_end = framing.end + index[1]
    return _create_video(source, start, "asf", framing)


_OGG_FLAGS_OFFSET, _OGG_FIRST_PAGE_FLAG, _MAX_OGG_FIRST_PAGE_BYTES = 5, 2, 512
_OGG_NON_VIDEO_CODEC = re.compile(rb"\x01vorbis|OpusHead|\x7fFLAC|Speex   |fishead\0")
_MIN_OGG_REMNANT_BYTES = 1 << 12


def parse_ogg(source: CarvingSource, start: int) -> CarvedItem | None:
    """Parse one link of a chain."""
    has_data_pages = has_video = False

    def accept_element(offset: int, header: bytes, length: int) -> bool:
        nonlocal has_data_pages, has_video
        if not header[_OGG_FLAGS_OFFSET] & _OGG_FIRST_PAGE_FLAG:
            has_data_pages = True
            return True
        if not has_data_pages:
            page = source.read_at(offset, min(length, _MAX_OGG_FIRST_PAGE_BYTES))
            has_video |= not _OGG_NON_VIDEO_CODEC.search(page)
        return not has_data_pages

    framing = follow_framing(source, start, "ogg", accept_element=accept_element)
    if not source.read_integer(start + _OGG_FLAGS_OFFSET, 1) & _OGG_FIRST_PAGE_FLAG:
        is_long = framing.end - start >= _MIN_OGG_REMNANT_BYTES
        return create_remnant(start, framing.end, "ogg") if is_long else None
    if not has_data_pages:
        return None
    kind = CarvedKind.VIDEO if has_video else CarvedKind.AUDIO
    format_name = "ogv" if has_video else "ogg"
    return create_item(
        start, framing.end, format_name, kind, is_certain=framing.report.has_valid_end
    )


_MXF_HEADER_PARTITION_KEY = bytes.fromhex("060e2b34020501010d0102010102")


def parse_mxf(source: CarvingSource, start: int) -> CarvedItem | None:
    def accept_element(offset: int, header: bytes, length: int) -> bool:
        return offset == start or not header.startswith(_MXF_HEADER_PARTITION_KEY)

    framing = follow_framing(source, start, "mxf", accept_element=accept_element)
    if framing.report.has_valid_end:
        framing.declared_end = framing.end
    return _create_video(source, start, "mxf", framing)


def parse_real_media(source: CarvingSource, start: int) -> CarvedItem | None:
    def accept_element(offset: int, header: bytes, length: int) -> bool:
        if header.startswith(b".RMF"):
            return offset == start
        return header[0] == 0 or header[:4].isupper()

    return _create_video(
        source, start, "rm", follow_framing(source, start, "rm", accept_element=accept_element)
    )


_MAX_IVF_FRAME_BYTES = 1 << 24


def parse_ivf(source: CarvingSource, start: int) -> CarvedItem | None:
    def accept_element(offset: int, header: bytes, length: int) -> bool:
        return length <= _MAX_IVF_FRAME_BYTES

    return _create_video(
        source, start, "ivf", follow_framing(source, start, "ivf", accept_element=accept_element)
    )
