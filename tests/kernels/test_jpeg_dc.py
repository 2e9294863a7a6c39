import numpy as np
import pytest
import simplejpeg
from PIL import Image

from sensiscan.media.jpeg_eighth import decode_eighth
from tests.support.pictures import encode_picture, make_picture

SIZE = (333, 250)


def encode_noisy_picture(noise_level, **options):
    noise = np.random.default_rng(0).normal(0, noise_level, (*SIZE[::-1], 3))
    pixels = np.asarray(make_picture(0.5, (2000, 1500)))[: SIZE[1], : SIZE[0]] + noise
    return encode_picture(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), **options)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize(("noise_level", "quality"), [(0, 30), (5, 92), (40, 75), (8, 100)])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_blocks": 5}])
def test_agrees_with_libjpeg(subsampling, noise_level, quality, options):
    content = encode_noisy_picture(noise_level, subsampling=subsampling, quality=quality, **options)
    expected = simplejpeg.decode_jpeg(content, min_width=42, min_height=32)
    difference = np.abs(decode_eighth(content, SIZE).astype(int) - expected)
    # With subsampling, libjpeg uses some AC coefficients of the chroma.
    assert difference.mean() < 4 if subsampling else difference.max() <= 1


def test_other_kinds_and_damage_are_left_to_libjpeg():
    content = encode_noisy_picture(5)
    for other in (
        encode_noisy_picture(5, progressive=True),
        encode_noisy_picture(5, keep_rgb=True),
        encode_picture(make_picture(size=SIZE).convert("L")),
        content[:-2],
        content[:-500] + content[-2:],
        content[:-2] + bytes(9) + content[-2:],
    ):
        assert decode_eighth(other, SIZE) is None


def test_mutated_content_never_raises():
    rng = np.random.default_rng(0)
    content = encode_noisy_picture(5, subsampling=0, restart_marker_rows=4)
    for _ in range(400):
        mutated = bytearray(content)
        mutated[rng.integers(2, rng.choice([640, len(content)]))] = rng.integers(256)
        if (pixels := decode_eighth(bytes(mutated), SIZE)) is not None:
            assert pixels.shape == (32, 42, 3)
