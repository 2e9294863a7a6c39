import cv2
import numpy as np
import pytest

from sensiscan.kernels import pdq
from sensiscan.kernels.resample import resample_plane
from sensiscan.similarity.frames import THUMBNAIL_SIDE, describe_thumbnails

pdqhash = pytest.importorskip("pdqhash")


def generate_image(width, height, contrast=1.0):
    rng = np.random.default_rng(width)
    layers = [cv2.resize(rng.normal(size=(n, n)), (width, height)) / n**0.5 for n in (4, 12, 40)]
    return (128 + 80 * contrast * sum(layers)).clip(0, 255).astype(np.uint8)


def compute_reference(grey, **options):
    bits, quality = pdqhash.compute(np.dstack([grey] * 3), **options)
    return np.packbits(bits.astype(np.uint8)), quality


@pytest.mark.parametrize("size", [(40, 23), (64, 64), (129, 128), (300, 200), (385, 512)])
@pytest.mark.parametrize("contrast", [1.0, 0.3])
def test_hash_and_quality_equal_those_of_the_reference(size, contrast):
    grey = generate_image(*size, contrast)
    (actual, quality), (expected, expected_quality) = pdq.compute_pdq(grey), compute_reference(grey)
    assert actual.tobytes() == expected.tobytes()
    assert abs(quality - expected_quality) <= 1


@pytest.mark.parametrize("size", [(320, 240), (854, 480), (1920, 1080)])
def test_large_pictures_and_video_frames_are_close_to_the_reference(size):
    grey = generate_image(*size)
    expected, _ = compute_reference(grey)
    thumbnails = resample_plane(grey, THUMBNAIL_SIDE, THUMBNAIL_SIDE)[None]
    records, _ = describe_thumbnails(thumbnails, [0.0], size)
    assert pdq.compute_distances(records["pdq"][0], expected) <= 6
    assert pdq.compute_distances(pdq.compute_pdq(grey)[0], expected) <= 16
