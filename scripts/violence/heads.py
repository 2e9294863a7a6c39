"""Fits the action network's two linear heads by ridge regression on its frozen features."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy.linalg import solve

from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.channels.action import NETWORK_INPUT, ActionSettings
from sensiscan.channels.base import Features
from sensiscan.inference.runtime import get_cpu_session
from sensiscan.kernels.native import FloatArray, PixelArray
from sensiscan.timeline.snippets import Scores
from sensiscan.training.dataset import Clip
from violence.videos import FIGHT_DATASETS, FOLD_COUNT, TrainingVideo

VIEW_SIDE = 160
_RIDGE_PENALTIES = (1.0, 0.1)  # For the appearance and the motion.
_BIAS_FEATURE = 10.0  # Large, so that the penalty hardly affects the bias.
_DATASET_WEIGHTS = {
    "hockey": (0.05, 0.07),
    "crowd": (0.045, 0.06),
    "street": (0.09, 0.15),
    "surveillance": (0.09, 0.11),
    "cctv": (0.065, 0.07),
    "contact": (0.07, 0),
    "everyday": (0.13, 0),
}
"""The total weight of each data set's negatives and positives."""
_COPY_WEIGHT = 0.6


class _FeatureSettings(ActionSettings, frozen=True, kw_only=True, tag="features"):
    def score_views(self, views: PixelArray) -> FloatArray:
        return get_cpu_session(self.network).run(None, {NETWORK_INPUT: views})[0][None]


def extract_features(clip: Clip, network: bytes) -> list[Features]:
    """Return a batch for each window. `network` has no heads."""
    cv2.setNumThreads(1)
    channel = _FeatureSettings(network=network, view_side=VIEW_SIDE)
    with clip.open() as file:
        return [features for *_, features in FeatureExtractor(file, clip.path.name, [channel])]


def fit_heads(
    videos: Sequence[TrainingVideo], windows: Sequence[Sequence[Features]]
) -> tuple[FloatArray, list[Features], list[Features]]:
    """Return the heads, and each video's scores without its fold and without its data set."""
    counts = list(map(len, windows))
    features = np.concatenate([window.values for group in windows for window in group])
    targets = np.repeat([2.0 * video.clip.is_positive - 1 for video in videos], counts)
    folds = np.repeat([video.fold for video in videos], counts)
    datasets = np.repeat([video.clip.dataset for video in videos], counts)
    weights = _compute_window_weights(videos, counts)
    masks = [folds == fold for fold in range(FOLD_COUNT)] + [datasets == d for d in FIGHT_DATASETS]
    heads, scores = [], np.empty((2, *features.shape[:2]))
    for index, penalty in enumerate(_RIDGE_PENALTIES):
        columns = features[:, index].astype(np.float32)
        *held_out, head = _fit_ridge(columns, targets, weights, penalty, masks)
        heads.append(head)
        for mask_index, (mask, fit) in enumerate(zip(masks, held_out, strict=True)):
            # A data set without fights keeps its scores from the folds.
            scores[int(mask_index >= FOLD_COUNT) :, mask, index] = (
                columns[mask] @ fit[:-1] + fit[-1]
            )
    times = [np.array([window.times[0] for window in group]) for group in windows]
    out_of_fold, left_out = (
        list(map(Features, times, np.split(rows, np.cumsum(counts)[:-1]))) for rows in scores
    )
    return np.array(heads), out_of_fold, left_out


def _compute_window_weights(videos: Sequence[TrainingVideo], counts: Sequence[int]) -> Scores:
    """A video counts as the square root of its number of windows."""
    weights = np.sqrt(counts) * [_COPY_WEIGHT if video.is_copy else 1 for video in videos]
    for dataset, totals in _DATASET_WEIGHTS.items():
        for label, total in enumerate(totals):
            stratum = [(v.clip.dataset, v.clip.is_positive) == (dataset, label) for v in videos]
            weights[stratum] *= total / (weights[stratum].sum() or 1)
    return np.repeat(weights / np.maximum(counts, 1), counts)


def _fit_ridge(
    features: FloatArray, targets: Scores, weights: Scores, penalty: float, masks: list[np.ndarray]
) -> Iterator[Scores]:
    """Yield the weights and bias without each mask's rows in turn, and then with all rows."""
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 0.01
    rows = np.column_stack([(features - mean) / deviation, np.full(len(features), _BIAS_FEATURE)])
    rows = (np.column_stack([rows, targets]) * np.sqrt(weights)[:, None]).astype(np.float32)
    total = rows.T @ rows
    for excluded in (*(rows[mask] for mask in masks), rows[:0]):
        gram = total - excluded.T @ excluded
        matrix = gram[:-1, :-1] + penalty * np.eye(len(gram) - 1, dtype=np.float32)
        solution = solve(matrix, gram[:-1, -1], assume_a="pos")
        slopes = solution[:-1] / deviation
        yield np.append(slopes, solution[-1] * _BIAS_FEATURE - slopes @ mean)
