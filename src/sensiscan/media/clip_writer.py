"""Re-encodes intervals of a video. A stream copy would start at a key frame, outside them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from numpy.typing import NDArray

from sensiscan.media.encoder import convert_to_av_frame
from sensiscan.media.seek import decode_frames_from
from sensiscan.media.timestamps import TIME_TOLERANCE_SECONDS
from sensiscan.media.video_reader import SAMPLE_RATE, AudioBlock, DecodeRequirements, VideoReader

_TIME_BASE = Fraction(1, 90_000)
_CRF = 16
# Without B-frames and look-ahead, each frame gives one packet immediately.
_ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": str(_CRF)}
_MAX_SAMPLE_VALUE = np.iinfo(np.int16).max

Samples = NDArray[np.int16]
Interval = tuple[float, float]


class ClipInfo(NamedTuple):
    frame_count: int
    first_frame_time: float
    """In the source, like `last_frame_time`."""
    last_frame_time: float
    encoding: str


def read_audio_intervals(
    file: BinaryIO, intervals: Sequence[Interval], heartbeat: Callable[[], None]
) -> dict[Interval, Samples]:
    """Return the samples of the intervals that have audio, in one pass. Gaps are silent."""
    audio: dict[Interval, Samples] = {}
    last_end = max(end for _, end in intervals)
    with VideoReader(file, "", DecodeRequirements(audio=True), lambda _: heartbeat()) as video:
        blocks = (item for item in video if isinstance(item, AudioBlock))
        for block in takewhile(lambda block: block.time < last_end, blocks):
            for start, end in intervals:
                offset = round((block.time - start) * SAMPLE_RATE)
                sample_count = round((end - start) * SAMPLE_RATE)
                first, last = max(0, offset), min(sample_count, offset + len(block.samples))
                if first < last:
                    if (start, end) not in audio:
                        audio[start, end] = np.zeros(sample_count, np.int16)
                    samples = block.samples[first - offset : last - offset]
                    audio[start, end][first:last] = samples * _MAX_SAMPLE_VALUE
    return audio


def write_clip(
    file: BinaryIO,
    target: Path,
    interval: Interval,
    track: int,
    audio: Samples | None,
    heartbeat: Callable[[], None],
) -> ClipInfo | None:
    """Write the frames displayed during `interval`, upright, as MP4. Return None without any."""
    start, end = interval
    with closing(decode_frames_from(file, start, track, heartbeat)) as decoded:
        frames = takewhile(
            lambda f: f.time <= start or f.time < end - TIME_TOLERANCE_SECONDS, decoded
        )
        if (first := next(frames, None)) is None:
            return None
        with target.open("xb") as output, av.open(output, "w", "mp4") as container:
            stream = container.add_stream("h264", options=_ENCODER_OPTIONS)
            stream.width, stream.height = (max(2, side & ~1) for side in first.size)
            stream.codec_context.time_base = stream.time_base = _TIME_BASE
            stream.codec_context.thread_count = 1
            audio_packets = [] if audio is None else _encode_audio(container, audio, heartbeat)
            audio_packets.reverse()
            frame, frame_count, pts = first, 0, 0
            for following in chain(frames, [None]):
                end_time = following.time if following else end
                end_pts = max(pts + 1, round((end_time - start) / _TIME_BASE))
                pixels = frame.to_rgb(stream.width, stream.height)
                converted = convert_to_av_frame(pixels, stream.width, stream.height, "yuv420p")
                converted.pts, converted.time_base = pts, _TIME_BASE
                for packet in stream.encode(converted):
                    packet.duration = end_pts - pts
                    container.mux(packet)
                while (
                    audio_packets
                    and (audio_packets[-1].pts or 0) < (end_time - start) * SAMPLE_RATE
                ):
                    container.mux(audio_packets.pop())
                frame, frame_count, pts = following or frame, frame_count + 1, end_pts
            container.mux([*stream.encode(None), *reversed(audio_packets)])
            encoding = f"H.264, {stream.width}x{stream.height}, CRF {_CRF}; "
    encoding += "no audio" if audio is None else f"AAC, mono, {SAMPLE_RATE} Hz"
    return ClipInfo(frame_count, first.time, frame.time, encoding)


def _encode_audio(
    container: OutputContainer, samples: Samples, heartbeat: Callable[[], None]
) -> "list[av.Packet[Any]]":
    stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
    packets = []
    for frame in _iter_audio_frames(samples):
        packets += stream.encode(frame)
        heartbeat()
    return packets + stream.encode(None)


def _iter_audio_frames(samples: Samples) -> Iterator[av.AudioFrame]:
    for offset in range(0, len(samples), SAMPLE_RATE):
        frame = av.AudioFrame.from_ndarray(
            samples[None, offset : offset + SAMPLE_RATE], "s16", "mono"
        )
        frame.sample_rate, frame.pts = SAMPLE_RATE, offset
        frame.time_base = Fraction(1, SAMPLE_RATE)
        yield frame
