"""Detects whether the last frame of a stream is truncated.

FFmpeg's HEVC decoder reads past the end of a frame without reporting an error. But a complete
frame decodes to the same pixels whatever bytes follow it, and a truncated frame does not.
"""

import zlib

from av import FFmpegError, Packet
from av.video.stream import VideoStream

from sensiscan.media.decoder import create_probe_decoder
from sensiscan.media.packet_inspector import START_CODES, PacketInfo, split_by_length_prefix

_MAX_DELIMITER_BYTES = 16
_LENGTH_BYTES, _FIRST_NON_SLICE_TYPE, _MAX_ALTERED_BYTES = 4, 32, 32
_CABAC_PADDING_BYTES = b"\0\3"
_PADDINGS = bytes(range(1, 256)), bytes(range(255, 0, -1))


def is_frame_truncated(stream: VideoStream, keyframes: list[PacketInfo], last: PacketInfo) -> bool:
    """`keyframes` supply the parameter sets; the frames between them and `last` are not needed."""
    if not last.is_displayed:
        # The packet has the headers of a frame, but no slice.
        return last.packet.size > _MAX_DELIMITER_BYTES
    # With length-prefixed NAL units, the prefixes already reveal truncation.
    if stream.codec_context.name != "hevc" or not bytes(last.packet).startswith(START_CODES):
        return False
    preceding = [bytes(keyframe.packet) for keyframe in keyframes if keyframe is not last]
    extradata, data = stream.codec_context.extradata, bytes(last.packet)
    first, second = (_compute_frame_crcs(extradata, [*preceding, data + pad]) for pad in _PADDINGS)
    return first != second


def is_hevc_frame_consumed(extradata: bytes | None, frame: bytes) -> bool:
    """Return whether the decoder reads the length-prefixed `frame` exactly to its end.

    With the wrong parameter sets it stops early or reads on, also without reporting an error.
    """
    spans = split_by_length_prefix(frame, _LENGTH_BYTES)
    slices = [span for span in spans if frame[span[0]] >> 1 < _FIRST_NON_SLICE_TYPE]
    if not slices:
        return False
    start, end = slices[-1]
    unit = frame[start:end].rstrip(_CABAC_PADDING_BYTES)
    tail_bytes = min(_MAX_ALTERED_BYTES, len(unit) // 2)
    variants = unit + _PADDINGS[0], unit + _PADDINGS[1], unit[:-tail_bytes] + _PADDINGS[0]
    padded, other_padded, altered = (
        _compute_frame_crcs(
            extradata, [frame[: start - _LENGTH_BYTES] + len(data).to_bytes(_LENGTH_BYTES) + data]
        )
        for data in variants
    )
    return padded == other_padded != altered


def _compute_frame_crcs(extradata: bytes | None, packets: list[bytes]) -> list[int]:
    # Frames whose references are missing must be output too.
    context = create_probe_decoder("hevc", extradata, flags="+output_corrupt")
    crcs = []
    for data in [*packets, None]:
        try:
            frames = context.decode(None if data is None else Packet(data))
        except FFmpegError:
            continue
        crcs += [zlib.crc32(memoryview(frame.planes[0])) for frame in frames]
    return crcs
