"""The result type and shared tools of the parsers that find damage which FFmpeg does not report."""

from collections.abc import Callable
from dataclasses import dataclass, field

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a byte count."""

BLOCK_BYTES = 1 << 16


@dataclass(slots=True)
class IntegrityReport:
    is_checked: bool = True
    """False if no parser can follow the format's framing, so corruption may go undetected."""
    has_valid_end: bool = False
    """The container declares where it ends, and the file reaches that offset."""
    is_unfinalized: bool = False
    """The writer never completed the header, so the duration in it is meaningless."""
    end_offset: int | None = None
    """The end that the container declares."""
    is_truncated: bool = False
    corrupt_offset: int | None = None
    """The first offset at which the framing is invalid."""
    has_appended_video: bool = False
    has_index: bool = True
    """Whether an MP4 has a moov box."""
    media_end_offset: int = 0
    """The end of an MP4's last mdat box."""
    video_stream_ids: set[int] = field(default_factory=set)
    """Collected only for formats in which a stream can start at any offset."""
    frame_count: int = 0
    """The coded video frames in the container; 0 for a format whose frames are not counted."""
    part_offsets: list[int] = field(default_factory=list)
    """Where the video continues in another codec or stream, which FFmpeg would not follow."""
    has_following_file: bool = False
    """Another file starts at `end_offset`. FFmpeg might read on, with the wrong parameters."""
    visit_element: Callable[[int, bytes, int], bool] | None = None
    """Set by the carver, and called with each element's offset, header and length. If it returns
    False, the parser stops as if that element were corrupt."""

    def accept_element(self, offset: int, header: bytes, length: int) -> bool:
        if self.visit_element and not self.visit_element(offset, header, length):
            self.corrupt_offset = offset
            return False
        return True

    @property
    def is_corrupt(self) -> bool:
        return self.corrupt_offset is not None


class BlockReader:
    """Serves many small reads at increasing offsets from one cached block."""

    def __init__(self, read_at: ReadAt, size: int, heartbeat: Callable[[], None]) -> None:
        self.size = size
        self.element_offset = 0
        """Of the header that `walk_elements` is parsing."""
        self._read_at, self._heartbeat = read_at, heartbeat
        self._block_offset, self._block = 0, b""

    def read_at(self, offset: int, count: int) -> bytes:
        index = offset - self._block_offset
        if index < 0 or index + count > len(self._block):
            self._heartbeat()
            self._block_offset, self._block = offset, self._read_at(offset, max(count, BLOCK_BYTES))
            index = 0
        return self._block[index : index + count]

    def read_padded(self, offset: int, count: int) -> bytes:
        """Return exactly `count` bytes, with zeros for those past the end of the file."""
        return self.read_at(offset, count).ljust(count, b"\0")

    def read_tail(self, count: int) -> bytes:
        return self.read_at(max(0, self.size - count), count)


IntegrityParser = Callable[[BlockReader, IntegrityReport], None]


def walk_elements(
    reader: BlockReader,
    report: IntegrityReport,
    span: tuple[int, int],
    header_bytes: int,
    parse_header: Callable[[bytes], int | None],
) -> None:
    """Follow consecutive elements through `span`, and record truncation or corruption in `report`.

    `parse_header` returns the distance to the next header, or None if this header is invalid.
    """
    offset, end = span
    report.is_truncated |= end > reader.size
    end = min(end, reader.size)
    while offset < end:
        reader.element_offset, header = offset, reader.read_at(offset, header_bytes)
        distance = parse_header(header.ljust(header_bytes, b"\0"))
        if distance is None:
            if len(header) < header_bytes:
                report.is_truncated = True
            else:
                report.corrupt_offset = offset
            return
        if report.visit_element and not report.accept_element(offset, header, distance):
            return
        offset += distance
    report.is_truncated |= offset > reader.size
