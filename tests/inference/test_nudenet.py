"""Compares our pre- and post-processing with the nudenet package's, on harmless images."""

import av
import cv2
import numpy as np
import pytest
from skimage import data

from sensiscan.inference.nudenet import CLASSES
from sensiscan.inference.runtime import get_session
from sensiscan.models.loader import load_model
from tests.support.clips import write_clip
from tests.support.networks import compute_timeline


@pytest.fixture(scope="module")
def network():
    return load_model("nudity").detector.channels[0].scorer.network


@pytest.fixture(scope="module")
def reference_detector(network):
    # sensiscan must import ONNX Runtime first, to disable its telemetry.
    get_session(network.weights)
    from nudenet import NudeDetector

    return NudeDetector()


def pad_to_square(image):
    padding = [(0, 320 - side) for side in image.shape[:2]]
    return np.pad(image, [*padding, (0, 0)])


def count_matching_detections(network, reference_detector, images):
    count = 0
    for image, detection in zip(images, network.detect_objects(images), strict=True):
        expected, is_reported = reference_detector.detect(image), detection.scores > 0.25
        assert [CLASSES[index] for index in detection.classes[is_reported]] == [
            e["class"] for e in expected
        ]
        assert detection.scores[is_reported] == pytest.approx(
            [e["score"] for e in expected], abs=1e-4
        )
        boxes = np.reshape([e["box"] for e in expected], (-1, 4))
        np.testing.assert_allclose(detection.boxes[is_reported], boxes, atol=1.01)
        count += len(expected)
    return count


def test_detections_match_the_reference(network, reference_detector):
    portrait = cv2.resize(data.astronaut(), (320, 320), interpolation=cv2.INTER_AREA)
    tiled = cv2.resize(np.tile(portrait[:160, 60:220], (2, 2, 1)), (320, 320))
    images = [portrait, tiled, portrait[:, ::-1].copy(), np.zeros_like(portrait)]
    assert count_matching_detections(network, reference_detector, images) >= 6


@pytest.mark.parametrize("crop", [np.s_[:288], np.s_[:, 80:368]])
def test_scan_without_square_padding_matches_the_reference(tmp_path, reference_detector, crop):
    image = data.astronaut()[crop].copy()
    timeline = compute_timeline(write_clip(tmp_path / "face.mp4", [image] * 3, crf=10), "nudity")
    expected = {
        detection["class"]: detection["score"] for detection in reference_detector.detect(image)
    }
    assert timeline.labels["FACE_FEMALE"] == pytest.approx(expected["FACE_FEMALE"], abs=0.05)
    assert timeline.score < 0.1


@pytest.mark.corpus
def test_detections_match_the_reference_on_real_video(network, reference_detector, corpus):
    images = []
    for path in sorted((corpus / "everyday").rglob("*.mp4"))[:40]:
        with av.open(str(path)) as container:
            frame = next(container.decode(video=0))
        width, height = network.get_input_size(frame.width, frame.height)
        images.append(pad_to_square(frame.to_ndarray(width=width, height=height, format="rgb24")))
    assert count_matching_detections(network, reference_detector, images) >= 15
