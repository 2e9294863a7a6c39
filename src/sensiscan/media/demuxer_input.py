"""Opens evidence with FFmpeg, which gets the bytes only: no name, path or network access."""

import io
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import BinaryIO, Self

import av
from av.container import InputContainer

from sensiscan.formats import cache_trailer, signatures
from sensiscan.formats.integrity import BlockReader, IntegrityReport
from sensiscan.formats.repair.hinted_file import HintedFile, read_file_at
from sensiscan.formats.splice import Splice
from sensiscan.formats.video_containers import CONTAINER_PARSERS
from sensiscan.formats.video_streams import STREAM_PARSERS
from sensiscan.media.decoder import MAX_FRAME_PIXELS
from sensiscan.reasons import Reason, join_reasons

# Lists of other files or URLs, and text that FFmpeg would render as video.
_BLOCKED_FORMATS = {"concat", "dash", "hls", "imf", "rtp", "rtsp", "sap", "sdp", "vobsub"}
_BLOCKED_FORMATS |= {"adf", "bin", "idf", "image2", "lavfi", "tty", "xbin"}
_ALLOWED_FORMATS = sorted(n for n in av.formats_available - _BLOCKED_FORMATS if "," not in n)
_CONTAINER_OPTIONS = {"protocol_whitelist": "none", "format_whitelist": ",".join(_ALLOWED_FORMATS)}
# For the frames that FFmpeg decodes and discards while it opens a file.
_PROBE_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS), "skip_loop_filter": "all", "threads": "1"}
_INTEGRITY_PARSERS = CONTAINER_PARSERS | STREAM_PARSERS
_MAX_STREAM_SEARCH_BYTES, _IO_BUFFER_BYTES, _MAX_FILE_OFFSET = 1 << 20, 1 << 16, (1 << 63) - 1
_MAX_READ_PASSES, _BOX_SIZE_BYTES = 4, 4


class DemuxerInput:
    """The file object that FFmpeg reads.

    FFmpeg reports invalid content with the same error codes as a failing disk, and seeks to any
    offset in a corrupt index. So real read errors are stored here, for `raise_read_error`.
    """

    def __init__(self, file: BinaryIO, heartbeat: Callable[[], None]) -> None:
        self._heartbeat, read_file = heartbeat, partial(read_file_at, file)
        self._read_error: BaseException | None = None
        self.hints = file.hints if isinstance(file, HintedFile) else None
        self.repair: Reason | None = None
        """How the content was repaired, or what damage its conversion found."""
        self.original_format: str | None = None
        """Set if the content was converted to another format."""
        size = cache_trailer.measure_content(read_file, file.seek(0, io.SEEK_END))
        self._select_content(Splice().add_range(read_file, 0, size))

    def _select_content(self, content: Splice) -> None:
        self.read_at, self.size = content.read_at, content.size
        self.header = self.read_at(0, signatures.HEADER_BYTES)
        self._position = 0
        self.bytes_read = 0
        """By FFmpeg."""

    def create_view(
        self, content: Splice, repair: Reason | None = None, original_format: str | None = None
    ) -> Self:
        """Return an input with its own position, for `content` that is made from this one's."""
        view = copy(self)
        view._select_content(content)
        view.repair, view.original_format = join_reasons(self.repair, repair), original_format
        return view

    def create_reader(self) -> BlockReader:
        return BlockReader(self.read_at, self.size, self._heartbeat)

    def check_integrity(self, format_name: str) -> IntegrityReport:
        """Run the integrity parser for the format that FFmpeg calls `format_name`."""
        report = IntegrityReport(is_checked=format_name in _INTEGRITY_PARSERS)
        if parser := _INTEGRITY_PARSERS.get(format_name):
            parser(self.create_reader(), report)
        end = report.corrupt_offset or report.end_offset
        # A program stream's parser takes the leading zeros of an MP4 for padding.
        if end and format_name == "mpeg" and (index := self.read_at(end, 8).find(b"ftyp")) > 0:
            end += index - _BOX_SIZE_BYTES
        if end and signatures.is_file_start(self.read_at(end, signatures.HEADER_BYTES)):
            report.end_offset, report.corrupt_offset, report.has_following_file = end, None, True
            if format_name == "mpegts":  # Its parser derives truncation from the file's size.
                report.is_truncated = False
        return report

    def read(self, count: int) -> bytes:
        try:
            # FFmpeg may read far without returning a packet, but an endless loop must time out.
            if self.bytes_read < _MAX_READ_PASSES * self.size:
                self._heartbeat()
            data = b"" if self._read_error else self.read_at(self._position, count)
        except BaseException as error:  # PyAV would swallow even KeyboardInterrupt.
            self._read_error, data = error, b""
        self._position += len(data)
        self.bytes_read += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position <= _MAX_FILE_OFFSET:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def raise_read_error(self) -> None:
        if self._read_error:
            raise self._read_error

    def open_container(self) -> InputContainer:
        """Raise `av.FFmpegError` if the format is unknown."""
        try:
            # FFmpeg's probe takes an APNG for a PNG, if metadata precedes the animation.
            is_apng = signatures.is_animated_png(self.header, self.read_at)
            return self.open_as_format("apng" if is_apng else None)
        except av.FFmpegError:
            # A recorder's proprietary header, or a missing header, can defeat FFmpeg's probe.
            format_name = signatures.detect_stream_format(self.read_at(0, _MAX_STREAM_SEARCH_BYTES))
            if format_name is None or signatures.get_first_box_type(self.header) == b"ftyp":
                raise
            return self.open_as_format(format_name)

    def open_as_format(self, name: str | None, **options: str) -> InputContainer:
        self.seek(0)
        try:
            return av.open(
                self,
                "r",
                name,
                options=_PROBE_OPTIONS,
                container_options=_CONTAINER_OPTIONS | options,
                metadata_errors="replace",
                buffer_size=_IO_BUFFER_BYTES,
            )
        finally:
            self.raise_read_error()
