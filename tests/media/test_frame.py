import io
from fractions import Fraction

import numpy as np
import pytest

from sensiscan.media.encoder import write_video
from tests.support.clips import generate_moving_square, read_clip, write_clip

COLOURS = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (224, 172, 140)]], np.uint8)


def enlarge_pixels(small, rows=32, columns=48):
    return small.repeat(rows, 0).repeat(columns, 1)


def encode_and_decode(path, pixels, **variant):
    return read_clip(write_clip(path, [pixels] * 2, **variant))[0][0]


def assert_close(actual, expected, tolerance):
    assert actual.dtype == np.uint8
    assert actual.flags.c_contiguous
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).max() <= tolerance


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"pixel_format": "yuv444p"},
        {"pixel_format": "yuv420p10le"},
        {"codec": "mjpeg", "container": "avi"},
        {"codec": "png", "container": "mov"},
        {"codec": "rawvideo", "container": "avi", "pixel_format": "yuyv422"},
    ],
)
def test_every_pixel_format_gives_the_same_frame(tmp_path, variant):
    greys = np.array([[0, 90], [170, 255]], np.uint8)
    assert_close(
        encode_and_decode(tmp_path / "a", enlarge_pixels(greys), **variant).to_grey(2, 2), greys, 4
    )
    assert_close(
        encode_and_decode(tmp_path / "b", enlarge_pixels(COLOURS), **variant).to_rgb(2, 2),
        COLOURS,
        8,
    )


def test_untagged_high_definition_is_bt709(tmp_path):
    frame = encode_and_decode(tmp_path / "a", enlarge_pixels(COLOURS, 360, 640))
    assert_close(frame.to_rgb(2, 2), COLOURS, 4)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotation_and_mirroring_are_applied(tmp_path, rotation, mirrored):
    stored = np.array([[20, 90], [160, 230]], np.uint8)
    displayed = np.rot90(stored, rotation // 90)
    displayed = np.fliplr(displayed) if mirrored else displayed
    frame = encode_and_decode(
        tmp_path / "a", enlarge_pixels(stored), rotation=rotation, mirrored=mirrored
    )
    assert frame.size == ((64, 96) if rotation % 180 else (96, 64))
    assert_close(frame.to_grey(4, 2), displayed.repeat(2, 1), 3)
    assert_close(frame.to_rgb(4, 2), np.dstack([displayed.repeat(2, 1)] * 3), 3)


def test_size_is_in_square_pixels(tmp_path):
    frame = encode_and_decode(
        tmp_path / "a", enlarge_pixels(COLOURS), sample_aspect_ratio=Fraction(3, 2)
    )
    assert frame.size == (144, 64)


def test_interlaced_frame_uses_one_field(tmp_path):
    pixels = np.zeros((64, 96), np.uint8)
    pixels[::2] = 200
    frame = encode_and_decode(tmp_path / "a", pixels, options={"x264-params": "tff=1"})
    assert_close(frame.to_grey(96, 64), np.full((64, 96), 200), 6)


# ITU-R BT.2408: an 18% grey card is at 38% of either signal, and white at 58% or 75%.
@pytest.mark.parametrize(("transfer", "white"), [(16, 0.58), (18, 0.75)])
def test_hdr_is_tone_mapped(tmp_path, transfer, white):
    signal = np.rint(255 * np.array([[0, 0.38], [white, 1]])).astype(np.uint8)
    frame = encode_and_decode(
        tmp_path / "a", enlarge_pixels(signal), pixel_format="yuv420p10le", color_trc=transfer
    )
    expected = np.array([[0, 110], [235, 255]])
    assert_close(frame.to_grey(2, 2), expected, 8)
    assert_close(frame.to_rgb(2, 2), np.dstack([expected] * 3), 8)


def test_frames_stay_valid_after_the_reader_is_closed(tmp_path):
    originals = list(generate_moving_square(30))
    frames, _, _ = read_clip(write_clip(tmp_path / "a", originals, crf=5))
    for frame, pixels in zip(frames, originals, strict=True):
        assert_close(frame.to_grey(96, 64), pixels, 12)


def test_encoding_is_deterministic_and_accepts_odd_sizes(tmp_path):
    copies = [io.BytesIO(), io.BytesIO()]
    for copy in copies:
        write_video(copy, generate_moving_square(25, 97, 65), fps=12.5, crf=30)
    assert copies[0].getvalue() == copies[1].getvalue()
    (tmp_path / "a").write_bytes(copies[0].getvalue())
    coverage = read_clip(tmp_path / "a")[2]
    assert (coverage.duration, coverage.metadata.width, coverage.metadata.height) == (2, 96, 64)
