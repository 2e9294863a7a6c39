import itertools

import cv2
import numpy as np
import pytest

from sensiscan.kernels.flow import BLOCK_DEPTH, FlowExtractor
from tests.support import reference_kernels


@pytest.fixture(scope="module")
def texture():
    noise = np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)
    return cv2.normalize(cv2.GaussianBlur(noise, (0, 0), 2), None, 0, 255, cv2.NORM_MINMAX)


def compute_flow_between(first, second):
    extractor = FlowExtractor(*first.shape[::-1])
    extractor.add_frame(first)
    extractor.add_frame(second)
    extractor.compute_flow()
    return extractor


@pytest.mark.parametrize("shift", [0, 1, 5, 12])
def test_flow_measures_camera_pan(texture, shift):
    flow = compute_flow_between(
        texture[20:140, 20:228], texture[22:142, shift + 20 :][:, :208]
    ).fields[0]
    np.testing.assert_allclose(np.median(flow.vectors, axis=(1, 2)), [-shift, -2], atol=0.05)


def test_only_object_motion_remains_after_camera_motion_removal(texture):
    first = texture[:160, :240].copy()
    second = cv2.warpAffine(first, cv2.getRotationMatrix2D((90, 70), 1.5, 1.02), (240, 160))
    first[50:100, 60:110] = second[50:100, 64:114] = texture[140:190, 245:295]
    extractor = compute_flow_between(first, second)
    extractor.remove_camera_motion(1.0)
    residual = np.hypot(*extractor.fields[0].vectors)
    assert np.median(residual[30:45, 36:50]) == pytest.approx(4, abs=0.5)
    assert np.median(residual[10:70, 70:110]) < 0.15


def test_blocks_use_latest_flow_fields_in_order(texture):
    frames = [texture[:64, :96].copy() for _ in range(7)]
    for index, frame in enumerate(frames):
        frame[20:44, 20 + index**2 :][:, :24] = texture[100:124, 100:124]
    extractor, fields, grids = FlowExtractor(96, 64), [], []
    extractor.add_frame(frames[0])
    for previous, frame in itertools.pairwise(frames):
        extractor.add_frame(frame)
        extractor.measure_motion(0.8)
        fields.append(extractor.fields[0].vectors.copy())
        grids.append(reference_kernels.compute_cells(previous, frame, fields[-1], fields[-2:][0]))
        if len(grids) >= BLOCK_DEPTH:
            expected = reference_kernels.describe_blocks(np.array(grids[-BLOCK_DEPTH:]), 3)
            assert len(expected) == 6
            np.testing.assert_allclose(extractor.describe_blocks(3), expected, atol=1e-3)
