"""Determines the type and integrity of a coded frame from its headers, without decoding it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from av import Packet
from av.video.stream import VideoStream

from sensiscan.formats.video_streams import START_CODE

START_CODES = START_CODE, b"\0" + START_CODE

_ZERO_RUN, _ZERO_SECTOR = bytes(256), bytes(4096)
_NONZERO_BYTE = re.compile(rb"[^\0]")
# These reserve runs of zeros for start codes, so valid frame data never contains one.
_START_CODE_CODECS = frozenset({"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"})
# These are entropy-coded throughout, so a run of zeros is suspect.
_ENTROPY_CODED_CODECS = frozenset(
    {"av1", "flv1", "h263", "mjpeg", "theora", "vc1", "vp6f", "vp8", "vp9", "wmv1", "wmv2", "wmv3"}
    | {"msmpeg4v2", "msmpeg4v3", "rv30", "rv40"}
)
# Each frame is composited over the previous one, even if the container marks it as a key frame.
_COMPOSITING_CODECS = frozenset({"gif", "apng"})
# Where their index is missing, FFmpeg marks every packet as a key frame.
_FORMATS_WITH_KEYFRAME_INDEX = frozenset({"avi", "mov"})
_MAX_HEADER_ONLY_PACKET_BYTES = 4096

_NAL_HEADER_BYTES = 2  # For H.264, this includes the first byte of the slice header.
_NAL_LENGTH_SIZE_OFFSETS, _NAL_LENGTH_SIZE_MASK = {"h264": 4, "hevc": 21}, 0x03  # In extradata.
_H264_TYPE_MASK, _H264_REF_IDC_MASK = 0x1F, 0xE0
_H264_SLICE_TYPES, _H264_IDR, _H264_PARAMETER_SET_TYPES = range(1, 6), 5, (7, 8)
# Exp-Golomb codes of first_mb_in_slice = 0, followed by slice_type = 2 or 7.
_H264_INTRA_SLICE_BYTES = frozenset({*range(0b1011_0000, 0b1100_0000), 0b1000_1000})
_HEVC_TYPE_SHIFT, _HEVC_TEMPORAL_LAYER_MASK = 1, 0x07
_HEVC_SLICE_TYPES, _HEVC_IRAP_TYPES, _HEVC_IDR_TYPES = range(22), range(16, 22), (19, 20)
_HEVC_NON_REFERENCE_TYPES, _HEVC_PARAMETER_SET_TYPES = range(0, 16, 2), (32, 33, 34)


class _MpegFrameHeader(NamedTuple):
    start_code: bytes
    type_offset: int
    type_shift: int
    type_mask: int
    i_frame_type: int
    b_frame_type: int


_MPEG2_HEADER = _MpegFrameHeader(START_CODE + b"\0", 5, 3, 0x07, i_frame_type=1, b_frame_type=3)
_MPEG4_HEADER = _MpegFrameHeader(START_CODE + b"\xb6", 4, 6, 0x03, i_frame_type=0, b_frame_type=2)


@dataclass(slots=True, eq=False)
class PacketInfo:
    """One packet of a video track."""

    packet: "Packet[VideoStream]"
    time: float = 0.0
    is_keyframe: bool = False
    """Decoding can start here."""
    is_idr: bool = False
    """No frame from here on references an earlier frame."""
    has_leading_frames: bool = False
    """It is the track's first key frame, and the frames displayed before it can be decoded."""
    is_displayed: bool = True
    is_disposable: bool = False
    """No other frame references it."""
    must_decode: bool = False
    """It changes the decoder's parameters, or it may be corrupt."""
    is_corrupt: bool = False
    """Also set for corruption that the decoder would not report."""
    is_motion: bool = False
    is_fingerprinted: bool = False
    window_end_time: float = 0.0
    """Corruption in this packet affects the video up to this time."""


class InspectorState(NamedTuple):
    """Everything that a `PacketInspector` carries from one packet to the next."""

    parameter_sets: bytes
    max_temporal_layer: int
    follows_keyframe: bool


class PacketInspector:
    """Describes the packets of one track, in storage order."""

    def __init__(self, stream: VideoStream, format_name: str) -> None:
        # Concatenating transport streams breaks their continuity counters, but corrupts no frame.
        self._trusts_corrupt_flag = format_name != "mpegts"
        context = stream.codec_context
        self._codec = context.codec.canonical_name
        self._is_intra_only = context.codec.intra_only and self._codec not in _COMPOSITING_CODECS
        self._nal_length_bytes = _get_nal_length_bytes(self._codec, context.extradata or b"")
        self._parameter_sets = b""
        self._max_temporal_layer = 0
        self.verifies_keyframes = (
            format_name not in _FORMATS_WITH_KEYFRAME_INDEX
            or self._is_intra_only
            or self._codec in _START_CODE_CODECS
        )
        self._follows_keyframe = False

    @property
    def state(self) -> InspectorState:
        return InspectorState(
            self._parameter_sets, self._max_temporal_layer, self._follows_keyframe
        )

    def inspect_packet(self, packet: "Packet[VideoStream]") -> PacketInfo:
        has_parameters = packet.has_sidedata("new_extradata") or packet.has_sidedata("palette")
        info = PacketInfo(
            packet,
            is_keyframe=packet.is_keyframe and self._codec not in _COMPOSITING_CODECS,
            is_disposable=self._is_intra_only,
            is_corrupt=packet.is_corrupt and self._trusts_corrupt_flag,
            must_decode=packet.is_corrupt or has_parameters,
        )
        if not self.verifies_keyframes:
            info.is_keyframe &= not self._follows_keyframe
            self._follows_keyframe = packet.is_keyframe
        if self._codec in _START_CODE_CODECS:
            data = bytes(packet)
            if self._codec in ("h264", "hevc"):
                self._parse_nal_units(data, info)
            else:
                self._parse_mpeg_header(data, info)
            _check_zero_runs(data, info)
        elif self._codec in _ENTROPY_CODED_CODECS and _ZERO_RUN in (data := bytes(packet)):
            info.must_decode = True
            info.is_corrupt |= data.startswith(_ZERO_RUN)
            # JPEG codes a large flat area as zeros.
            info.is_corrupt |= self._codec != "mjpeg" and _ZERO_SECTOR in data.rstrip(b"\0")
        return info

    def _parse_mpeg_header(self, data: bytes, info: PacketInfo) -> None:
        header = _MPEG4_HEADER if self._codec == "mpeg4" else _MPEG2_HEADER
        offset, frame_type = data.find(header.start_code), None
        if 0 <= offset < len(data) - header.type_offset:
            frame_type = data[offset + header.type_offset] >> header.type_shift & header.type_mask
        info.is_keyframe &= frame_type == header.i_frame_type
        info.is_disposable = frame_type == header.b_frame_type
        info.must_decode |= frame_type is None

    def _parse_nal_units(self, data: bytes, info: PacketInfo) -> None:
        length_bytes = self._nal_length_bytes
        spans = split_by_length_prefix(data, length_bytes) if length_bytes else []
        if length_bytes and not spans and not data.startswith(START_CODES):
            info.is_corrupt, info.is_keyframe = True, False
        # Some phones put start codes inside length-prefixed units.
        elif not self._parse_first_slice(data, chain(spans, _split_by_start_code(data)), info):
            info.is_keyframe, info.is_displayed, info.must_decode = False, False, True
            info.is_corrupt |= len(data) > _MAX_HEADER_ONLY_PACKET_BYTES

    def _parse_first_slice(
        self, data: bytes, spans: Iterable[tuple[int, int]], info: PacketInfo
    ) -> bool:
        """Update `info` from the NAL units up to the first slice. Return False without a slice."""
        is_h264 = self._codec == "h264"
        parameter_set_types = _H264_PARAMETER_SET_TYPES if is_h264 else _HEVC_PARAMETER_SET_TYPES
        parameter_sets = b""
        for start, end in spans:
            if end - start < _NAL_HEADER_BYTES:
                continue
            first_byte, second_byte = data[start : start + _NAL_HEADER_BYTES]
            nal_type = first_byte & _H264_TYPE_MASK if is_h264 else first_byte >> _HEVC_TYPE_SHIFT
            if nal_type in parameter_set_types:
                parameter_sets += data[start:end]
            if nal_type not in (_H264_SLICE_TYPES if is_h264 else _HEVC_SLICE_TYPES):
                continue
            if is_h264:
                info.is_idr = nal_type == _H264_IDR
                # Containers also mark the start of a gradual intra refresh as a key frame.
                info.is_keyframe &= info.is_idr or second_byte in _H264_INTRA_SLICE_BYTES
                info.is_disposable = not first_byte & _H264_REF_IDC_MASK
            else:
                self._classify_hevc_slice(nal_type, second_byte & _HEVC_TEMPORAL_LAYER_MASK, info)
            if parameter_sets and parameter_sets != self._parameter_sets:
                self._parameter_sets, info.must_decode = parameter_sets, True
            return True
        return False

    def _classify_hevc_slice(self, nal_type: int, temporal_layer: int, info: PacketInfo) -> None:
        self._max_temporal_layer = max(self._max_temporal_layer, temporal_layer)
        info.is_keyframe, info.is_idr = nal_type in _HEVC_IRAP_TYPES, nal_type in _HEVC_IDR_TYPES
        # Higher temporal layers may reference any frame of a lower layer, whatever its type.
        is_top_layer = temporal_layer == self._max_temporal_layer
        info.is_disposable = nal_type in _HEVC_NON_REFERENCE_TYPES and is_top_layer


def _get_nal_length_bytes(codec: str, extradata: bytes) -> int:
    """Return the size of each NAL unit's length prefix, or 0 if start codes delimit the units."""
    offset = _NAL_LENGTH_SIZE_OFFSETS.get(codec)
    if offset is None or len(extradata) <= offset or extradata.startswith(START_CODES):
        return 0
    return (extradata[offset] & _NAL_LENGTH_SIZE_MASK) + 1


def split_by_length_prefix(data: bytes, length_bytes: int) -> list[tuple[int, int]]:
    """Return the spans of the NAL units, or [] if their lengths are inconsistent."""
    spans = []
    end = 0
    while (start := end + length_bytes) < len(data):
        end = start + int.from_bytes(data[end:start])
        if end > len(data):
            return []
        if end > start:
            spans.append((start, end))
        elif not _NONZERO_BYTE.search(data, end):
            break
        elif data.startswith(_ZERO_RUN, end):
            return []
    return spans


def _split_by_start_code(data: bytes) -> Iterator[tuple[int, int]]:
    offset = data.find(START_CODE)
    while offset >= 0:
        start = offset + len(START_CODE)
        offset = data.find(START_CODE, start)
        yield start, offset if offset >= 0 else len(data)


def _check_zero_runs(data: bytes, info: PacketInfo) -> None:
    """A run of zeros is valid only as padding before a start code or at the end of the packet."""
    offset = data.find(_ZERO_RUN)
    while offset >= 0:
        info.must_decode = True
        next_byte = _NONZERO_BYTE.search(data, offset)
        if next_byte is None or not START_CODE.endswith(next_byte[0]):
            info.is_corrupt |= next_byte is not None or offset == 0
            return
        offset = data.find(_ZERO_RUN, next_byte.end())
