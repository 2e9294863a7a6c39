"""Fits an averaged or concatenated ensemble of frame classifiers (Zhao 3.3.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from sklearn.linear_model import LogisticRegression

from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.channels.base import Features
from sensiscan.channels.frames import SCORE_COLUMN, NetworkScorer, concatenate_frame_features
from sensiscan.errors import DatasetError, UsageError
from sensiscan.models.frame.detector import FrameChannelSettings, FrameDetector
from sensiscan.models.frame.manifest import EnsembleManifest, EnsembleMember, FrameManifest
from sensiscan.models.frame.pooling import EnsembleMethod, compute_ensemble_features
from sensiscan.models.loader import load_model
from sensiscan.models.snippet.fusion import sigmoid
from sensiscan.timeline.snippets import Scores
from sensiscan.training.dataset import Clip
from sensiscan.training.folds import (
    BoolArray,
    assign_folds,
    compute_balanced_weights,
    count_minority_groups,
)
from sensiscan.training.metrics import compute_error_rates
from sensiscan.training.progress import Progress
from sensiscan.training.threshold import find_best_threshold
from sensiscan.types import Status

_MAX_FOLD_COUNT = 5
_LOGISTIC_C = 10.0


@dataclass(frozen=True)
class _ScoredClip:
    clip: Clip
    window_features: Scores
    """One row of ensemble features for each window of frames."""


def fit_ensemble(
    clips: Sequence[Clip],
    members: Sequence[str | Path],
    method: EnsembleMethod,
    progress: Progress,
    concept: str,
) -> tuple[EnsembleManifest, dict[str, bytes]]:
    """Return a manifest and its files for `save_model`. The first member selects the frames."""
    if len(members) < 2:
        raise UsageError(f"an ensemble needs at least two members; got {len(members)}")
    count_minority_groups(clips)
    manifests, scorers = zip(*map(_load_member, members), strict=True)
    entries, files = [], {}
    for number, (manifest, scorer) in enumerate(zip(manifests, scorers, strict=True), 1):
        network = manifest.network
        if not isinstance(network, str):
            network = replace(network, file=f"member-{number}.onnx")
            files[network.file] = scorer.network.weights
        entries.append(EnsembleMember(network, manifest.positive))
    untrained = EnsembleManifest(
        name=concept,
        concept=concept,
        description=f"An ensemble of {', '.join(manifest.name for manifest in manifests)}.",
        selection=manifests[0].selection,
        key_frames=manifests[0].key_frames,
        members=tuple(entries),
        joining=method,
        weights=(0.0, 0.0, 0.0, 0.0),
        bias=0.0,
    )
    examples = _score_clips(clips, untrained, scorers, progress)

    folds = _split_folds(examples)
    flagged = np.zeros(len(examples), bool)
    for test_indices, training in folds:
        scores = _predict_scores(training, [examples[index] for index in test_indices])
        flagged[test_indices] = scores >= _select_threshold(training)
    datasets = np.array([example.clip.dataset for example in examples])
    protocol = f"{len(folds)} folds by source; the threshold was chosen inside the training folds"
    rates = compute_error_rates(protocol, datasets, _get_labels(examples), flagged)
    weights, bias = _fit_logistic(examples)
    trained = replace(untrained, weights=tuple(weights.tolist()), bias=bias)
    return replace(trained, threshold=_select_threshold(examples), error_rates=rates), files


def _load_member(name_or_path: str | Path) -> tuple[FrameManifest, NetworkScorer]:
    model = load_model(name_or_path)
    if not isinstance(model.detector, FrameDetector) or len(model.detector.channels) > 1:
        raise UsageError(f"{name_or_path} cannot be a member: it is not a model of kind frames")
    manifest = msgspec.json.decode(model.info.manifest, type=FrameManifest)
    return manifest, model.detector.channels[0].scorer


def _score_clips(
    clips: Sequence[Clip],
    manifest: EnsembleManifest,
    scorers: Sequence[NetworkScorer],
    progress: Progress,
) -> list[_ScoredClip]:
    channels = [manifest.create_channel_settings(scorer, "none") for scorer in scorers]
    tasks = [(clip, channels) for clip in clips]
    # Decoders and networks release the GIL, and threads can share the networks.
    results = progress.run_tasks("Scoring frames", _score_frames, tasks, use_threads=True)
    examples = []
    for clip, result in zip(clips, results, strict=True):
        if isinstance(result, str):
            progress.say(f"Skipped {clip.path}: {result}")
        else:
            features = compute_ensemble_features(result, manifest.joining, manifest.key_frames)
            examples.append(_ScoredClip(clip, features))
    return examples


def _score_frames(clip: Clip, channels: Sequence[FrameChannelSettings]) -> list[Scores] | str:
    """Return each member's scores for the same frames, or the reason why decoding failed."""
    batches: dict[object, list[Features]] = {channel: [] for channel in channels}
    try:
        with clip.open() as file:
            extractor = FeatureExtractor(file, clip.path.name, channels)
            for track, channel, features in extractor:
                if track == 0:
                    batches[channel].append(features)
    except OSError as error:
        raise DatasetError(f"cannot read {clip.path}: {error.strerror}") from error
    if extractor.coverage.status is not Status.COMPLETE:
        return str(extractor.coverage.reason or extractor.coverage.status)
    tables = [concatenate_frame_features(batches[channel]).values for channel in channels]
    return [table[:, SCORE_COLUMN].astype(np.float64) for table in tables]


def _split_folds(examples: Sequence[_ScoredClip]) -> list[tuple[list[int], list[_ScoredClip]]]:
    """Return the test indices and the training examples of each fold."""
    clips = [example.clip for example in examples]
    group_folds = assign_folds(clips, min(_MAX_FOLD_COUNT, count_minority_groups(clips)))
    folds = []
    for fold in sorted(set(group_folds.values())):
        training = [example for example in examples if group_folds[example.clip.group] != fold]
        if len(set(_get_labels(training))) < 2:
            raise DatasetError("cannot split the groups so that every fold trains on both classes")
        test_indices = [i for i, clip in enumerate(clips) if group_folds[clip.group] == fold]
        folds.append((test_indices, training))
    return folds


def _select_threshold(examples: Sequence[_ScoredClip]) -> float:
    try:
        folds = _split_folds(examples)
    except DatasetError:
        # The training folds of a very small data set have too few groups to cross-validate.
        return 0.5
    scores = np.empty(len(examples))
    for test_indices, training in folds:
        scores[test_indices] = _predict_scores(training, [examples[i] for i in test_indices])
    return find_best_threshold(scores, _get_labels(examples), _compute_weights(examples))[0]


def _predict_scores(training: Sequence[_ScoredClip], test: Sequence[_ScoredClip]) -> Scores:
    weights, bias = _fit_logistic(training)
    return np.array([sigmoid(example.window_features @ weights + bias).max() for example in test])


def _fit_logistic(examples: Sequence[_ScoredClip]) -> tuple[Scores, float]:
    """Fit weights and a bias on each clip's highest window, which sets its score in a scan."""
    rows = [e.window_features[e.window_features.sum(axis=1).argmax()] for e in examples]
    regression = LogisticRegression(C=_LOGISTIC_C)
    regression.fit(rows, _get_labels(examples), _compute_weights(examples) * len(rows))
    return regression.coef_[0], float(regression.intercept_[0])


def _get_labels(examples: Sequence[_ScoredClip]) -> BoolArray:
    return np.array([example.clip.is_positive for example in examples], bool)


def _compute_weights(examples: Sequence[_ScoredClip]) -> Scores:
    return compute_balanced_weights(_get_labels(examples), [e.clip.dataset for e in examples])
