"""Measures the held-out error rates, and formats them for the model card."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from sensiscan.models.base import ErrorRates
from sensiscan.models.snippet.action import ActionNetworkSpec
from sensiscan.timeline.snippets import Scores
from sensiscan.training.folds import BoolArray
from sensiscan.training.metrics import compute_error_rates
from violence.calibration import HeldOutScores, find_threshold, select_clips
from violence.videos import DATASETS, FIGHT_DATASETS, FOLD_COUNT, TrainingVideo

METHOD = f"{FOLD_COUNT} folds by source; each fold's threshold was set on the other folds"


def measure_card(
    videos: Sequence[TrainingVideo],
    out_of_fold: HeldOutScores,
    left_out: HeldOutScores,
    baseline: HeldOutScores,
    spec: ActionNetworkSpec,
    thresholds: tuple[float, float],
) -> tuple[dict[str, object], tuple[ErrorRates, ...]]:
    """Return the fields of the card's template, and the manifest's error rates."""
    (threshold, lower), scores = thresholds, out_of_fold.score_files(spec)
    folds = np.array([video.fold for video in videos])
    labels = np.array([video.clip.is_positive for video in videos])

    def flag_by_fold(scores: Scores) -> BoolArray:
        fold_thresholds = [find_threshold(videos, scores, folds != f) for f in range(FOLD_COUNT)]
        return scores >= np.array(fold_thresholds)[folds]

    flagged = flag_by_fold(scores)
    baseline_scores = np.array([np.nan_to_num(seconds).max() for seconds in baseline.svm_scores])

    def format_rows(
        names: Sequence[str], scores: Scores, flagged: BoolArray, has_lower: bool = True
    ) -> str:
        lines = []
        for name in names:
            rows = select_clips(videos, name)
            positives, negatives = rows & labels, rows & ~labels
            cells = [name, *(_format_mean(flagged[side]) for side in (positives, negatives))]
            if has_lower:
                cells += [_format_mean(scores[side] < lower) for side in (positives, negatives)]
            auc = f"{roc_auc_score(labels[rows], scores[rows]):.2f}" if positives.any() else "-"
            lines.append(f"| {' | '.join([*cells, auc])} |")
        return "\n".join(lines)

    left_out_scores = left_out.score_files(spec)
    low_rate_scores = out_of_fold.score_files(spec, is_low_rate=True)
    seconds = out_of_fold.score_seconds(spec)
    everyday = [
        seconds[index] >= threshold for index in np.flatnonzero(select_clips(videos, "everyday"))
    ]
    segment_count = sum(np.count_nonzero(np.diff(hits * 1, prepend=0) > 0) for hits in everyday)
    found = labels & (scores >= threshold)
    fields = {
        "method": METHOD,
        "threshold": threshold,
        "lower_threshold": lower,
        "fold_rows": format_rows(DATASETS, scores, flagged),
        "left_out_rows": format_rows(FIGHT_DATASETS, left_out_scores, left_out_scores >= threshold),
        "false_segments": 3600 * segment_count / sum(map(len, everyday)),
        "baseline_rows": format_rows(
            DATASETS, baseline_scores, flag_by_fold(baseline_scores), False
        ),
        "low_rate_retention": np.mean(low_rate_scores[found] >= threshold),
    }
    datasets = np.array([video.clip.dataset for video in videos])
    return fields, compute_error_rates(METHOD, datasets, labels, flagged)


def _format_mean(flags: BoolArray) -> str:
    return f"{flags.mean():.1%}" if len(flags) else "-"
