"""Selects the key frames of one video, and renders them as a contact sheet."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

from sensiscan.channels.keyframes import MAX_KEY_FRAME_COUNT, CandidatePool, SelectionMethod
from sensiscan.errors import SensiscanError, UsageError
from sensiscan.evidence.host_files import open_host_file
from sensiscan.kernels.native import PixelArray
from sensiscan.media.frame import DecodedFrame
from sensiscan.media.frame_selection import DecodeRequirements
from sensiscan.media.video_reader import VideoReader
from sensiscan.types import Coverage

_THUMBNAIL_PIXELS = 320
_CAPTION_PIXELS = 22
_MAX_COLUMN_COUNT = 5


@dataclass(frozen=True, slots=True)
class KeyFrame:
    track: int
    time: float
    thumbnail: PixelArray


def find_key_frames(
    video: str | os.PathLike[str], selection: str = "optimal", count: int = 10
) -> tuple[list[KeyFrame], Coverage]:
    """Return the frames that a model with this `selection` would score, and the coverage."""
    methods: dict[str, SelectionMethod] = {method: method for method in get_args(SelectionMethod)}
    if (method := methods.get(selection.lower())) is None:
        raise UsageError(f"unknown selection method {selection!r}: use one of {', '.join(methods)}")
    if not 2 <= count <= MAX_KEY_FRAME_COUNT:
        raise UsageError(f"key frame count {count} is not between 2 and {MAX_KEY_FRAME_COUNT}")
    path = Path(video)
    if not path.is_file():
        raise UsageError(f"{path} is not a file" if path.exists() else f"no such file: {path}")
    pools: dict[int, CandidatePool] = defaultdict(lambda: CandidatePool(method, _make_thumbnail))
    try:
        with (
            open_host_file(str(path.resolve())) as file,
            VideoReader(file, path.name, DecodeRequirements(motion=True)) as reader,
        ):
            for frame in reader:
                if isinstance(frame, DecodedFrame):
                    pools[frame.track].add_frame(frame)
    except OSError as error:
        raise SensiscanError(f"cannot read {path}: {error.strerror}") from error
    if not pools:
        reason = reader.coverage.reason or "not a video"
        raise SensiscanError(f"no frame could be decoded from {path}: {reason}")
    key_frames = [
        KeyFrame(track, candidate.time, candidate.pixels)
        for track in sorted(pools)
        for candidate in pools[track].select_frames(count)
    ]
    return key_frames, reader.coverage


def render_contact_sheet(frames: Sequence[KeyFrame], suffix: str) -> bytes:
    """Encode a grid of the thumbnails and their times, in the image format named by `suffix`."""
    height = max(frame.thumbnail.shape[0] for frame in frames) + _CAPTION_PIXELS
    width = max(_THUMBNAIL_PIXELS // 3, *(frame.thumbnail.shape[1] for frame in frames))
    columns = min(_MAX_COLUMN_COUNT, len(frames))
    sheet = np.zeros((math.ceil(len(frames) / columns) * height, columns * width, 3), np.uint8)
    for index, frame in enumerate(frames):
        top, left = index // columns * height, index % columns * width
        bgr = frame.thumbnail[..., ::-1]
        sheet[top : top + bgr.shape[0], left : left + bgr.shape[1]] = bgr
        origin = left + 4, top + height - 6
        cv2.putText(sheet, f"{frame.time:.2f} s", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3)
    return cv2.imencode(suffix, sheet)[1].tobytes()


def _make_thumbnail(frame: DecodedFrame) -> PixelArray:
    size = (max(1, round(side * _THUMBNAIL_PIXELS / max(frame.size))) for side in frame.size)
    return frame.to_rgb(*size)
