"""Finds the frames that are stored after a track's first key frame, but displayed before it.

After a cut they cannot be decoded, and the track starts at the key frame. But an encoder may also
start a stream with them, as VVC encoders do by default.
"""

from collections.abc import Sequence
from contextlib import suppress

from av import FFmpegError, Packet
from av.video.stream import VideoStream

from sensiscan.media.decoder import create_probe_decoder


def is_leading(first: "Packet[VideoStream]", packet: "Packet[VideoStream]") -> bool:
    return first.pts is not None and packet.pts is not None and packet.pts < first.pts


def find_first_decodable_pts(packets: Sequence["Packet[VideoStream]"]) -> int | None:
    """`packets` are a key frame and its leading frames. Return None if none of those decodes."""
    source = packets[0].stream.codec_context
    context = create_probe_decoder(source.name, source.extradata, skip_loop_filter="all")
    decoded: set[int | None] = set()
    for packet in [*packets, None]:
        with suppress(FFmpegError):
            decoded.update(frame.pts for frame in context.decode(packet) if not frame.is_corrupt)
    return min((p.pts for p in packets[1:] if p.pts is not None and p.pts in decoded), default=None)
