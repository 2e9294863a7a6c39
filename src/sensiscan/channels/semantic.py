"""The semantic channel: embeddings of sampled frames in SigLIP's joint image-text space."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from sensiscan.channels.base import ColumnGroup, DescriptorSettings, Features
from sensiscan.channels.frames import is_unchanged
from sensiscan.inference.weights import PINNED_SHA256, WEIGHTS_FILENAME, Sha256, get_verified_path
from sensiscan.kernels.native import PixelArray

if TYPE_CHECKING:
    from sensiscan.inference.siglip import ImageEncoder
    from sensiscan.media.frame import DecodedFrame

INPUT_SIZE = 224
EMBEDDING_LENGTH = 768
_MAX_BLACK_LEVEL = 20
_MAX_BAR_PIXELS = int(0.38 * INPUT_SIZE)
_MOTION_WINDOW = (8, 8)
_MIN_MOTION_CHANGE = 16  # A larger mean change of brightness in any window is motion.


class SemanticSettings(DescriptorSettings, frozen=True, kw_only=True, tag="semantic"):
    source = "sampled_frames"
    column_groups = (ColumnGroup(EMBEDDING_LENGTH, EMBEDDING_LENGTH, gaussian_count=0),)
    min_descriptor_count = 1
    secondary_weight = 0.33
    supports_augmentation = False

    weights: Sha256 = msgspec.field(default_factory=lambda: PINNED_SHA256[WEIGHTS_FILENAME])

    def check_dependencies(self) -> None:
        get_verified_path(self.weights)

    def load_encoder(self) -> ImageEncoder:
        self.check_dependencies()
        from sensiscan.inference.siglip import load_image_encoder

        return load_image_encoder(self.weights)

    def create_channel(self) -> SemanticChannel:
        return SemanticChannel(self.load_encoder())


def preprocess_frame(render_rgb: Callable[[int, int], PixelArray]) -> PixelArray:
    """Crop black bars and stretch to the input size. `render_rgb` takes a width and a height."""
    pixels = render_rgb(INPUT_SIZE, INPUT_SIZE)
    is_bright = pixels.max(axis=2) > _MAX_BLACK_LEVEL
    left, top = (_measure_bar(is_bright.any(axis=axis)) for axis in (0, 1))
    if not left and not top:
        return pixels
    width, height = (round(INPUT_SIZE**2 / (INPUT_SIZE - 2 * bar)) for bar in (left, top))
    left, top = (width - INPUT_SIZE) // 2, (height - INPUT_SIZE) // 2
    pixels = render_rgb(width, height)
    return np.ascontiguousarray(pixels[top : top + INPUT_SIZE, left : left + INPUT_SIZE])


def _measure_bar(is_bright: NDArray[np.bool_]) -> int:
    return min(int(is_bright.argmax()), int(is_bright[::-1].argmax()), _MAX_BAR_PIXELS)


def _has_motion(before: PixelArray, after: PixelArray) -> bool:
    change = cv2.cvtColor(cv2.absdiff(before, after), cv2.COLOR_RGB2GRAY)
    return bool(cv2.blur(change, _MOTION_WINDOW).max() > _MIN_MOTION_CHANGE)


class SemanticChannel:
    """Yields a batch for each embedded frame, with a row for each sampled frame that it covers.

    A frame is embedded after every cut or motion. Of frames that change only slightly, every
    second one is skipped. Unchanged frames are never embedded.
    """

    def __init__(self, encoder: ImageEncoder) -> None:
        self._encoder, self._has_skipped = encoder, False
        self._frames: list[PixelArray] = []
        self._times: list[list[float]] = []

    def feed(self, frame: DecodedFrame, /) -> Iterator[Features]:
        pixels = preprocess_frame(frame.to_rgb)
        # The comparison is with the last embedded frame, so that a slow change accumulates.
        if self._frames and is_unchanged(self._frames[-1], pixels):
            self._times[-1].append(frame.time)
        elif self._frames and not (self._has_skipped or _has_motion(self._frames[-1], pixels)):
            self._times[-1].append(frame.time)
            self._has_skipped = True
        else:
            if len(self._frames) == self._encoder.batch_size:
                yield from self.finish()
            self._frames.append(pixels)
            self._times.append([frame.time])
            self._has_skipped = False

    def finish(self) -> Iterator[Features]:
        frames, time_lists, self._frames, self._times = self._frames, self._times, [], []
        # A case stores float16, and scores from stored embeddings must equal those from a decode.
        vectors = self._encoder.embed_images(frames).astype(np.float16) if frames else ()
        for times, vector in zip(time_lists, vectors, strict=True):
            yield Features(np.array(times), np.broadcast_to(vector, (len(times), EMBEDDING_LENGTH)))
