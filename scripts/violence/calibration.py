"""Sets the fusion's biases and both thresholds from held-out scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from sensiscan.channels.base import Features
from sensiscan.models.snippet.action import ActionNetworkSpec, LogitWeights
from sensiscan.models.snippet.fusion import compute_logits
from sensiscan.timeline.snippets import Scores
from sensiscan.training.folds import BoolArray
from sensiscan.training.threshold import find_min_threshold
from violence.heads import VIEW_SIDE
from violence.videos import TrainingVideo

# Chosen among twelve combinations, by recall on the folds and on left-out data sets.
_WEIGHTS = LogitWeights(snippets=1.0, appearance=2.0, motion=2.0, bias=0.0)
_LOW_RATE_WEIGHTS = LogitWeights(snippets=0.0, appearance=5.0, motion=0.0, bias=0.0)
_MAX_FALSE_ALARMS = {"everyday": 0.03, "contact": 0.03}
_MAX_UNCLEARED_EVERYDAY_FRACTION = 0.19


@dataclass(frozen=True)
class HeldOutScores:
    """Each video's scores from an SVM and heads that were trained without it."""

    svm_scores: Sequence[Scores]
    windows: Sequence[Features]

    def score_seconds(self, spec: ActionNetworkSpec, is_low_rate: bool = False) -> list[Scores]:
        return [
            np.nan_to_num(spec.fuse_seconds(scores * (np.nan if is_low_rate else 1), windows))
            for scores, windows in zip(self.svm_scores, self.windows, strict=True)
        ]

    def score_files(self, spec: ActionNetworkSpec, is_low_rate: bool = False) -> Scores:
        return np.array([seconds.max() for seconds in self.score_seconds(spec, is_low_rate)])


def select_clips(videos: Sequence[TrainingVideo], dataset: str) -> BoolArray:
    return np.array([video.clip.dataset == dataset and not video.is_copy for video in videos])


def find_threshold(videos: Sequence[TrainingVideo], scores: Scores, rows: BoolArray) -> float:
    """Return the lowest threshold that keeps the false alarms among `rows` within the limits."""
    return max(
        find_min_threshold(scores[rows & select_clips(videos, dataset)], limit)
        for dataset, limit in _MAX_FALSE_ALARMS.items()
    )


def calibrate_fusion(
    videos: Sequence[TrainingVideo], scores: HeldOutScores
) -> tuple[ActionNetworkSpec, float, float]:
    """Return the fusion, the threshold and the lower threshold."""
    spec = ActionNetworkSpec(VIEW_SIDE, _WEIGHTS, _LOW_RATE_WEIGHTS)
    file_scores, all_rows = scores.score_files(spec), np.ones(len(videos), bool)
    thresholds = [
        find_threshold(videos, own_scores, all_rows)
        for own_scores in (file_scores, scores.score_files(spec, is_low_rate=True))
    ]
    # The bias makes the one threshold keep the same limits on low-rate video.
    logit, low_rate_logit = compute_logits(np.array(thresholds))
    low_rate_weights = replace(_LOW_RATE_WEIGHTS, bias=round(float(logit - low_rate_logit), 3))
    everyday_scores = file_scores[select_clips(videos, "everyday")]
    lower = find_min_threshold(everyday_scores, _MAX_UNCLEARED_EVERYDAY_FRACTION)
    return replace(spec, low_rate_weights=low_rate_weights), thresholds[0], lower
