"""NudeNet's 320n detector, a YOLOv8 network, with our own pre- and post-processing.

The network predicts class scores and a box for each cell of three grids. Box regression is a
quarter of its computation, so it runs only around the cells that reach `_MIN_SCORE`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from sensiscan.inference.runtime import get_session
from sensiscan.inference.subgraph import Subgraph
from sensiscan.kernels.native import FloatArray, PixelArray

PACKAGE, FILENAME = "nudenet", "320n.onnx"
SHA256 = "c15d8273adad2d0a92f014cc69ab2d6c311a06777a55545f2c4eb46f51911f0f"
CLASSES = (
    "FEMALE_GENITALIA_COVERED",
    "FACE_FEMALE",
    "BUTTOCKS_EXPOSED",
    "FEMALE_BREAST_EXPOSED",
    "FEMALE_GENITALIA_EXPOSED",
    "MALE_BREAST_EXPOSED",
    "ANUS_EXPOSED",
    "FEET_EXPOSED",
    "BELLY_COVERED",
    "FEET_COVERED",
    "ARMPITS_COVERED",
    "ARMPITS_EXPOSED",
    "FACE_MALE",
    "BELLY_EXPOSED",
    "MALE_GENITALIA_EXPOSED",
    "ANUS_COVERED",
    "FEMALE_BREAST_COVERED",
    "BUTTOCKS_COVERED",
)

_INPUT_SIZE = 320
_STRIDES = (8, 16, 32)
_FEATURE_TENSORS = tuple(f"/model.{layer}/cv2/act/Mul_output_0" for layer in (15, 18, 21))
_CLASS_TENSORS, _BOX_TENSORS = (
    tuple(f"/model.22/{branch}.{grid}/{branch}.{grid}.2/Conv_output_0" for grid in range(3))
    for branch in ("cv3", "cv2")
)
_CLASSIFICATION_SUBGRAPH = Subgraph(("images",), _CLASS_TENSORS + _FEATURE_TENSORS)
_BOX_RECEPTIVE_RADIUS_CELLS = 2
_DISTANCE_BINS = np.arange(16, dtype=np.float32)
"""The network predicts a distribution over these distances, in cells, for each edge of a box."""
_NMS_IOU_THRESHOLD = 0.45
_MIN_SCORE = 0.05
"""NudeNet's cutoff is 0.25. Weaker boxes never suppress those, and they rank unflagged files."""
_MIN_LOGIT = math.log(_MIN_SCORE / (1 - _MIN_SCORE))


@dataclass(frozen=True)
class Detections:
    classes: NDArray[np.intp]
    scores: FloatArray
    boxes: FloatArray
    """Left, top, width and height."""


@dataclass(frozen=True)
class NudeNet:
    weights: bytes = field(repr=False)
    classes: ClassVar[tuple[str, ...]] = CLASSES
    exclusive: ClassVar[bool] = False

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        scale = _INPUT_SIZE / max(width, height)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def classify_frames(self, frames: Sequence[PixelArray]) -> FloatArray:
        scores = np.zeros((len(frames), len(CLASSES)), np.float32)
        for row, detections in zip(scores, self.detect_objects(frames), strict=True):
            np.maximum.at(row, detections.classes, detections.scores)
        return scores

    def detect_objects(self, frames: Sequence[PixelArray]) -> list[Detections]:
        height, width = frames[0].shape[:2]
        # Padding to a multiple of the stride instead of a square saves 40% on wide video.
        padded_shape = (math.ceil(side / _STRIDES[-1]) * _STRIDES[-1] for side in (height, width))
        batch = np.zeros((len(frames), 3, *padded_shape), np.float32)
        for planes, frame in zip(batch, frames, strict=True):
            planes[:, :height, :width] = frame.transpose(2, 0, 1)
        batch *= 1 / 255
        outputs = get_session(self.weights, _CLASSIFICATION_SUBGRAPH).run(None, {"images": batch})
        return [self._decode_outputs(row, width, height) for row in zip(*outputs, strict=True)]

    def _decode_outputs(self, outputs: Sequence[FloatArray], width: int, height: int) -> Detections:
        """Take each cell's best class, then apply class-agnostic non-maximum suppression."""
        grid_logits, grid_boxes = ([np.empty((0, n), np.float32)] for n in (len(CLASSES), 4))
        for grid, (logits, features) in enumerate(zip(outputs[:3], outputs[3:], strict=True)):
            cells = np.argwhere(logits.max(axis=0) >= _MIN_LOGIT)
            if len(cells):
                grid_logits.append(logits[:, *cells.T].T)
                grid_boxes.append(self._predict_boxes(grid, features, cells))
        class_scores, boxes = 1 / (1 + np.exp(-np.vstack(grid_logits))), np.vstack(grid_boxes)
        boxes[:, :2] = boxes[:, :2].clip(0, (width, height))
        boxes[:, 2:] = np.minimum(boxes[:, 2:], (width, height) - boxes[:, :2])
        scores = class_scores.max(axis=1)
        survivors = cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0, _NMS_IOU_THRESHOLD)
        indices = np.array(survivors, np.intp)
        return Detections(class_scores[indices].argmax(axis=1), scores[indices], boxes[indices])

    def _predict_boxes(
        self, grid: int, features: FloatArray, cells: NDArray[np.intp]
    ) -> FloatArray:
        """Return a box for each (row, column) in `cells`."""
        top, left = np.maximum(cells.min(axis=0) - _BOX_RECEPTIVE_RADIUS_CELLS, 0)
        bottom, right = cells.max(axis=0) + _BOX_RECEPTIVE_RADIUS_CELLS + 1
        crop = np.ascontiguousarray(features[None, :, top:bottom, left:right])
        subgraph = Subgraph((_FEATURE_TENSORS[grid],), (_BOX_TENSORS[grid],))
        ((output,),) = get_session(self.weights, subgraph).run(None, {subgraph.inputs[0]: crop})
        logits = output[:, *(cells - (top, left)).T].T.reshape(-1, 4, len(_DISTANCE_BINS))
        odds = np.exp(logits - logits.max(axis=2, keepdims=True))
        left_top, right_bottom = np.hsplit(odds @ _DISTANCE_BINS / odds.sum(axis=2), 2)
        boxes_in_cells = np.hstack([cells[:, ::-1] + 0.5 - left_top, left_top + right_bottom])
        return np.asarray(boxes_in_cells * _STRIDES[grid], np.float32)
