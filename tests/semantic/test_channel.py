"""Frame selection and preprocessing in the semantic channel."""

from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.channels.semantic import (
    EMBEDDING_LENGTH,
    INPUT_SIZE,
    SemanticChannel,
    preprocess_frame,
)
from tests.support.scenes import BLUE, RED, draw_scene


def resize_pixels(pixels, width, height):
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


@given(st.integers(0, 150), st.integers(0, 150))
def test_black_bars_are_cropped(bar_width, bar_height):
    original = draw_scene(RED)
    letterboxed = np.pad(original, ((bar_height, bar_height), (bar_width, bar_width), (0, 0)))
    difference = cv2.absdiff(
        *(preprocess_frame(partial(resize_pixels, pixels)) for pixels in (original, letterboxed))
    )
    assert difference.mean() < 16


def test_object_at_the_edge_of_a_dark_frame_is_kept():
    night = np.zeros((INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    night[2:10, -10:-2] = 200
    assert preprocess_frame(partial(resize_pixels, night)).max() == 200


def group_times_by_embedding(frames, batch_size):
    """Return, for each embedding, the times of the frames that use it."""
    encoder = SimpleNamespace(
        batch_size=batch_size, embed_images=lambda images: np.ones((len(images), EMBEDDING_LENGTH))
    )
    channel, batches = SemanticChannel(encoder), []
    for time, frame in enumerate(frames):
        batches += channel.feed(SimpleNamespace(time=time, to_rgb=partial(resize_pixels, frame)))
    return [features.times.tolist() for features in (*batches, *channel.finish())]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_frames_are_embedded_only_after_a_change(batch_size):
    assert group_times_by_embedding([draw_scene(RED)] * 3 + [draw_scene(BLUE)] * 2, batch_size) == [
        [0, 1, 2],
        [3, 4],
    ]
    fading = [draw_scene(RED) - np.uint8(6 * step) for step in range(5)]
    assert group_times_by_embedding(fading, batch_size) == [[0, 1], [2, 3], [4]]
    speck = cv2.rectangle(draw_scene(RED), (3, 3), (7, 7), (0, 0, 0), -1)
    assert group_times_by_embedding([draw_scene(RED), speck, draw_scene(RED)], batch_size) == [
        [0],
        [1],
        [2],
    ]
