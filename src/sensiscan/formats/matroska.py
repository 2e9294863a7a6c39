"""The integrity parser for Matroska and WebM, which also counts the video frames."""

from collections import Counter
from collections.abc import Container, Iterator

from sensiscan.formats.integrity import (
    BlockReader,
    IntegrityReport,
    walk_elements,
)

_EBML, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
# The elements that may be direct children of the file, a segment or a cluster.
_MATROSKA_IDS = {_EBML, _SEGMENT, _CLUSTER, 0xEC, 0xBF}  # Void, CRC-32
_MATROSKA_IDS |= {0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B}  # SeekHead, Info, Tracks, Cues
_MATROSKA_IDS |= {0x1941A469, 0x1043A770, 0x1254C367}  # Attachments, Chapters, Tags
_MATROSKA_IDS |= {0xE7, 0x5854, 0xA7, 0xAB}  # Timestamp, SilentTracks, Position, PrevSize
_MATROSKA_IDS |= {0xA3, 0xA0, 0xAF}  # SimpleBlock, BlockGroup, EncryptedBlock
_TRACKS, _TRACK_ENTRY, _TRACK_NUMBER, _TRACK_TYPE, _VIDEO_TRACK = 0x1654AE6B, 0xAE, 0xD7, 0x83, 1
_SIMPLE_BLOCK, _BLOCK_GROUP, _BLOCK = 0xA3, 0xA0, 0xA1
_ONE_BYTE_NUMBER_FLAG, _BLOCK_HEADER_BYTES, _MAX_TRACKS_BYTES = 0x80, 4, 1 << 20
_MAX_EBML_ID_BYTES, _MAX_EBML_HEADER_BYTES = 4, 12
_EBML_PEEK_BYTES = 2 * _MAX_EBML_HEADER_BYTES  # Includes the track number of a nested block.
_EBML_VALUE_BITS_PER_BYTE = 7


def _parse_ebml_header(
    header: bytes, valid_ids: Container[int] = _MATROSKA_IDS
) -> tuple[int, int, int | None] | None:
    """Return the element ID, the header size and the content size, which a live writer omits."""
    # A variable-length integer has one byte more than it has leading zero bits.
    id_bytes = 9 - header[0].bit_length()
    element_id = int.from_bytes(header[:id_bytes])
    if element_id not in valid_ids or not header[id_bytes]:
        return None
    size_bytes = 9 - header[id_bytes].bit_length()
    unknown_size = (1 << _EBML_VALUE_BITS_PER_BYTE * size_bytes) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown_size
    return element_id, id_bytes + size_bytes, None if size == unknown_size else size


def _iterate_ebml_children(content: bytes) -> Iterator[tuple[int, bytes]]:
    offset, any_id = 0, range(1, 1 << 8 * _MAX_EBML_ID_BYTES)
    while header := content[offset : offset + _MAX_EBML_HEADER_BYTES]:
        if not (parsed := _parse_ebml_header(header.ljust(_EBML_PEEK_BYTES, b"\0"), any_id)):
            return
        start = offset + parsed[1]
        offset = start + (parsed[2] or 0)
        yield parsed[0], content[start:offset]


def _find_video_track_numbers(tracks: bytes) -> Iterator[int]:
    for element_id, entry in _iterate_ebml_children(tracks):
        fields = dict(_iterate_ebml_children(entry)) if element_id == _TRACK_ENTRY else {}
        if int.from_bytes(fields.get(_TRACK_TYPE, b"")) == _VIDEO_TRACK:
            yield int.from_bytes(fields.get(_TRACK_NUMBER, b""))


def check_matroska(reader: BlockReader, report: IntegrityReport) -> None:
    cluster_bytes_left = 0
    block_counts: Counter[int] = Counter()
    video_numbers: set[int] = set()

    def parse_header(header: bytes) -> int | None:
        nonlocal cluster_bytes_left
        if (parsed := _parse_ebml_header(header)) is None:
            return None
        element_id, header_size, size = parsed
        if element_id == _BLOCK_GROUP and (
            block := _parse_ebml_header(header[header_size:], [_BLOCK])
        ):
            block_counts[header[header_size + block[1]]] += (block[2] or 0) > _BLOCK_HEADER_BYTES
        elif element_id == _SIMPLE_BLOCK:
            block_counts[header[header_size]] += (size or 0) > _BLOCK_HEADER_BYTES
        elif element_id == _TRACKS:
            content_size = min(size or 0, _MAX_TRACKS_BYTES)
            tracks = reader.read_at(reader.element_offset + header_size, content_size)
            video_numbers.update(_find_video_track_numbers(tracks))
        elif element_id == _EBML and block_counts:
            return None
        if element_id in (_SEGMENT, _CLUSTER):
            cluster_bytes_left = size or 0 if element_id == _CLUSTER else 0
            return header_size
        cluster_bytes_left -= header_size + (size or 0)
        return None if size is None else header_size + size

    end = reader.size
    start = parse_header(reader.read_padded(0, _EBML_PEEK_BYTES)) or 0
    segment = _parse_ebml_header(reader.read_padded(start, _MAX_EBML_HEADER_BYTES))
    element_id, header_size, size = segment or (None, 0, None)
    if element_id == _SEGMENT and size:
        report.end_offset = end = start + header_size + size
        report.has_valid_end = True
        next_id = int.from_bytes(reader.read_at(end, _MAX_EBML_ID_BYTES))
        report.has_appended_video = next_id == _CLUSTER
    walk_elements(reader, report, (0, end), _EBML_PEEK_BYTES, parse_header)
    report.frame_count = sum(block_counts[_ONE_BYTE_NUMBER_FLAG | n] for n in video_numbers)
    report.is_truncated |= cluster_bytes_left > 0 and not report.is_corrupt
