"""Hardware decoding, used only while its output is certain to equal the software decoder's.

For a hardware decoder FFmpeg parses only the headers, and the device conceals corruption silently.
So the software decoder verifies the first frames of each track, takes over at the first suspect
packet, and is the only one that may report a frame as corrupt.
"""

import errno
import re

import numpy as np
from av import CodecContext, FFmpegError, InvalidDataError, Packet, VideoFrame
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from sensiscan.errors import SensiscanError
from sensiscan.media.packet_inspector import PacketInfo
from sensiscan.media.planes import get_yuv_planes

# Their standards define every output pixel, so a device can be verified against software.
_BIT_EXACT_CODECS = frozenset({"h264", "hevc", "vp9", "av1"})
# These declare each frame's length. In other formats only a software decoder detects lost data.
_FRAMED_FORMATS = re.compile(r"mov|matroska")
_COLOUR_ATTRIBUTES = ("color_range", "colorspace", "color_trc")
_MIN_VERIFIED_FRAMES = 8
_MAX_GOP_BYTES = 128 << 20
_GREY_H264_FRAME = bytes.fromhex(
    "000000016764000dacd9410086c044000003000400000300c83c50a6580000000168ebe3cb22c00000016588"
    "84002bfffef6737c257258e37992f72cbf2e84972fd88307d713b07a3fec7dbb2accc37400000a30141c40c0"
    "5739226fd7e4a1"
)

_device_type: str | None = None


def select_device(device_type: str | None) -> None:
    """Set the device type for this process, after checking that it can decode a frame."""
    global _device_type
    _device_type = None
    if device_type is not None and (problem := probe_device(device_type)):
        raise SensiscanError(f"--hwaccel {device_type} is not available: {problem}")
    _device_type = device_type


def can_use_device(stream: VideoStream) -> bool:
    """Return whether a device is selected and its output for `stream` can be verified."""
    return bool(
        _device_type
        and stream.codec_context.codec.canonical_name in _BIT_EXACT_CODECS
        and _FRAMED_FORMATS.match(stream.container.format.name)
    )


def probe_device(device_type: str) -> str | None:
    """Decode a test frame. Return an error message, or None if the device works."""
    configs = CodecContext.create("h264", "r").codec.hardware_configs
    supported = {config.device_type.name for config in configs if config.is_supported}
    supported &= set(hwdevices_available())
    if device_type not in supported:
        return f"this build of PyAV can decode on: {', '.join(sorted(supported)) or 'no device'}"
    try:
        device = _open_device("h264", device_type)
    except FFmpegError as error:
        return f"no such device was found, or its driver is missing (FFmpeg: {error.strerror})"
    try:
        if device and [*device.decode(Packet(_GREY_H264_FRAME)), *device.decode(None)]:
            return None
        cause = "it returned no frame"
    except FFmpegError as error:
        cause = f"FFmpeg: {error.strerror}"
    return f"the device was found, but could not decode a frame of H.264 ({cause})"


def _open_device(codec: str, device_type: str) -> VideoCodecContext | None:
    context = CodecContext.create(codec, "r", HWAccel(device_type, allow_software_fallback=False))
    assert isinstance(context, VideoCodecContext)
    return context if context.is_hwaccel else None


def open_hardware_decoder(stream: VideoStream, options: dict[str, str]) -> "HardwareDecoder | None":
    """Return None if the selected device cannot be opened for the stream's codec."""
    assert _device_type
    software = stream.codec_context
    try:
        device = _open_device(software.codec.canonical_name, _device_type)
    except FFmpegError:
        return None
    if device is None:
        return None
    for name in ("extradata", "width", "height", "reorder_depth", *_COLOUR_ATTRIBUTES):
        setattr(device, name, getattr(software, name))
    device.thread_count, device.options = 1, options
    return HardwareDecoder(software, device)


class HardwareDecoder:
    """Replaces a stream's software decoder. Each packet must have a unique PTS."""

    def __init__(self, software: VideoCodecContext, device: VideoCodecContext) -> None:
        self.unverified_frame_count = 0
        self._software = software
        self._device: VideoCodecContext | None = device
        self._verified_frame_count = 0
        self._frame_size = (0, 0)
        # Frames after a key frame may reference frames before it, so a fallback needs two GOPs.
        self._previous_gop: list[PacketInfo] = []
        self._current_gop: list[PacketInfo] = []
        self._current_gop_bytes = 0
        self._returned_pts: set[int | None] = set()

    def decode_packet(self, info: PacketInfo | None) -> list[VideoFrame]:
        """Decode one packet; None drains the decoder."""
        if self._device is None:
            return self._software.decode(info.packet if info else None)
        if info:
            self._buffer_packet(info)
        is_verified = self._verified_frame_count >= _MIN_VERIFIED_FRAMES
        frames = self._decode_unverified(info) if is_verified else self._decode_and_verify(info)
        self._returned_pts.update(frame.pts for frame in frames)
        return frames

    def flush_buffers(self) -> None:
        self._software.flush_buffers()
        if self._device:
            self._device.flush_buffers()
        self._previous_gop, self._current_gop = [], []
        self._current_gop_bytes, self._returned_pts = 0, set()

    def _buffer_packet(self, info: PacketInfo) -> None:
        if info.is_keyframe:
            self._returned_pts.difference_update(old.packet.pts for old in self._previous_gop)
            self._previous_gop, self._current_gop = self._current_gop, []
            self._current_gop_bytes = 0
        self._current_gop.append(info)
        self._current_gop_bytes += info.packet.size

    def _decode_and_verify(self, info: PacketInfo | None) -> list[VideoFrame]:
        """Run both decoders. Return the software frames: only they carry the rotation."""
        actual = self._decode_on_device(info)
        # The device also stays disabled if the software decoder raises.
        device, self._device = self._device, None
        frames = self._software.decode(info.packet if info else None)
        if actual is not None and len(actual) == len(frames) and all(map(_is_same, frames, actual)):
            self._device = device
            self._verified_frame_count += len(frames)
            self._frame_size = (frames[-1].width, frames[-1].height) if frames else self._frame_size
        return frames

    def _decode_unverified(self, info: PacketInfo | None) -> list[VideoFrame]:
        frames = None if info and info.must_decode else self._decode_on_device(info)
        if frames is None or any((f.width, f.height) != self._frame_size for f in frames):
            return self._fall_back_to_software(drain=info is None)
        self.unverified_frame_count += len(frames)
        return frames

    def _decode_on_device(self, info: PacketInfo | None) -> list[VideoFrame] | None:
        assert self._device
        if (info and info.is_corrupt) or self._current_gop_bytes > _MAX_GOP_BYTES:
            return None
        try:
            frames = self._device.decode(info.packet if info else None)
        except FFmpegError:
            return None
        return None if any(frame.is_corrupt for frame in frames) else frames

    def _fall_back_to_software(self, *, drain: bool) -> list[VideoFrame]:
        """Decode the buffered packets in software, and return the frames not yet returned."""
        packets = [info.packet for info in self._previous_gop + self._current_gop]
        # Errors in the previous GOP do not count: the references of its first frames may be gone.
        current_pts = {info.packet.pts for info in self._current_gop}
        returned_pts, self._device = self._returned_pts, None
        self.flush_buffers()
        frames, is_corrupt = [], False
        for packet in packets + [None] * drain:
            try:
                for frame in self._software.decode(packet):
                    if frame.pts not in returned_pts:
                        frames.append(frame)
                    is_corrupt |= frame.is_corrupt and frame.pts in current_pts & returned_pts
            except FFmpegError:
                is_corrupt |= packet is None or packet.pts in current_pts
        if is_corrupt:
            raise InvalidDataError(errno.EINVAL, "the hardware decoder concealed a corrupt frame")
        return frames


def _is_same(expected: VideoFrame, actual: VideoFrame) -> bool:
    names = ("pts", "width", "height", "interlaced_frame", *_COLOUR_ATTRIBUTES)
    if expected.is_corrupt or any(getattr(expected, n) != getattr(actual, n) for n in names):
        return False
    first, second = get_yuv_planes(expected, 3), get_yuv_planes(actual, 3)
    return bool(first and second) and all(map(np.array_equal, first, second))
