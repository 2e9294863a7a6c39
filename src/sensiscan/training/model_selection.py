"""Selects the classifiers, fusion method, smoothing and threshold from out-of-fold scores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sensiscan.errors import DatasetError
from sensiscan.models.base import ErrorRates
from sensiscan.models.snippet.detector import ScoreFusion, build_fusion_vectors
from sensiscan.models.snippet.fusion import FusionMethod, smooth_scores
from sensiscan.timeline.snippets import Scores
from sensiscan.training.feature_cache import TrainingSample
from sensiscan.training.folds import BoolArray, Indices, compute_balanced_weights
from sensiscan.training.fusion import TooFewGroupsError, fit_fusion
from sensiscan.training.metrics import compute_error_rates
from sensiscan.training.recipe import Recipe
from sensiscan.training.svm import TrainedClassifier
from sensiscan.training.threshold import (
    find_best_threshold,
    find_lower_threshold,
    find_min_threshold,
)

FUSION_METHODS: tuple[FusionMethod, ...] = ("logistic", "threshold", "bayes", "svm")
SMOOTHING_SIGMAS = (0.0, 0.5, 1.0)
"""A larger sigma would suppress an event of 2 or 3 seconds, which must still flag a long video."""
MIN_ACCURACY_GAIN = 0.15
"""Divided by the square root of the clip count. A smaller gain is treated as noise."""
_SAMPLES_PER_RUN = 3


@dataclass(frozen=True)
class ModelCandidate:
    classifiers: tuple[TrainedClassifier, ...]
    fusion: ScoreFusion
    fused_scores: Scores
    """The out-of-fold score of every second of every sample, before smoothing."""
    threshold: float = 0.5
    accuracy: float = 0.0

    @property
    def name(self) -> str:
        return ",".join(trained.classifier.name for trained in self.classifiers)


class ModelSelector:
    """Ranks candidates by the mean of the per-file and per-second balanced accuracies.

    For the per-second accuracy, runs of samples of one class are concatenated, so that smoothing
    is tested on class transitions, which short clips lack.
    """

    def __init__(
        self, samples: Sequence[TrainingSample], group_folds: Mapping[str, int], recipe: Recipe
    ) -> None:
        self.remarks: list[str] = []
        self._recipe = recipe
        self._min_gain = MIN_ACCURACY_GAIN / len({sample.clip for sample in samples}) ** 0.5
        # One element per sample:
        self._labels = np.array([sample.clip.is_positive for sample in samples])
        self._datasets = np.array([sample.clip.dataset for sample in samples])
        self._folds = np.array([group_folds[sample.clip.group] for sample in samples])
        self._is_original = np.array([sample.is_original for sample in samples])
        self._weights = compute_balanced_weights(self._labels, self._datasets)
        # One element per second:
        second_labels = [s.clip.compute_second_labels(s.coverage.duration) for s in samples]
        self._second_counts = list(map(len, second_labels))
        self._second_labels = np.concatenate(second_labels)
        self._sample_indices = np.repeat(np.arange(len(samples)), self._second_counts)
        self._second_datasets = self._datasets[self._sample_indices]
        self._second_weights = compute_balanced_weights(self._second_labels, self._second_datasets)
        runs = _assign_runs(self._labels)[self._sample_indices]
        self._concatenation_order = np.argsort(runs, kind="stable")

    def select_model(self, classifiers: Sequence[TrainedClassifier]) -> ModelCandidate:
        recipe = self._recipe
        if recipe.channels is None:
            classifiers = self._select_classifiers(classifiers)
        if recipe.pooling == "vote":
            best = self._cross_validate(classifiers, "threshold")
        else:
            best = self._select_fusion(classifiers)
        if recipe.pooling == "snippets":
            candidates = {}
            for sigma in SMOOTHING_SIGMAS if recipe.smoothing is None else [recipe.smoothing]:
                smoothed = replace(best, fusion=replace(best.fusion, smoothing=sigma))
                candidates[f"{sigma:g} s"] = self._tune_threshold(smoothed)
            best = self._select_best("Smoothing", candidates)
        if recipe.threshold is not None:
            self.remarks.append(f"Threshold: {recipe.threshold:g}, as given")
            return replace(best, threshold=recipe.threshold)
        limit = "" if recipe.false_alarms is None else " within the false alarm limit"
        self.remarks.append(f"Threshold: {best.threshold:.3f}, the most accurate{limit}")
        return best

    def select_lower_threshold(self, model: ModelCandidate) -> float:
        """Use the positives' scores with their data set left out, or else their fold."""
        classifiers = [item.classifier for item in model.classifiers]
        vectors = build_fusion_vectors(classifiers, [c.left_out_columns for c in model.classifiers])
        fused_scores = replace(model.fusion, smoothing=0.0).score_seconds(vectors)
        file_scores = self._compute_scores(replace(model, fused_scores=fused_scores))[0]
        rows = self._labels & self._is_original
        lower = find_lower_threshold(file_scores[rows], self._weights[rows], model.threshold)
        recall = np.average(~(file_scores[rows] < lower), weights=self._weights[rows])
        self.remarks.append(
            f"Lower threshold: {lower:.3f}; {recall:.0%} of held-out positives reach it"
        )
        return lower

    def estimate_error_rates(self, model: ModelCandidate, method: str) -> tuple[ErrorRates, ...]:
        """Test each original clip with a threshold that was tuned on the other folds."""
        file_scores, second_scores = self._compute_scores(model)
        thresholds = np.empty(len(file_scores))
        for fold in np.unique(self._folds):
            tuned = self._find_threshold(file_scores, second_scores, self._folds != fold)[0]
            thresholds[self._folds == fold] = self._recipe.threshold or tuned
        rows, flagged = self._is_original, file_scores >= thresholds
        return compute_error_rates(method, self._datasets[rows], self._labels[rows], flagged[rows])

    def _select_classifiers(
        self, classifiers: Sequence[TrainedClassifier]
    ) -> Sequence[TrainedClassifier]:
        """Greedily add the classifier that raises the accuracy most, while the gain suffices."""
        best = None
        while True:
            selected = best.classifiers if best else ()
            trials = [self._try_subset((*selected, c)) for c in classifiers if c not in selected]
            accuracies = _format_accuracies({trial.name: trial for trial in trials})
            if not best:
                self.remarks.append(f"Channels alone: {accuracies}")
            leader = max(trials, key=lambda trial: trial.accuracy, default=None)
            if best and (not leader or leader.accuracy < best.accuracy + self._min_gain):
                rejected = f"; adding more gives {accuracies}" if trials else ""
                self.remarks.append(f"Channels: {best.name} {best.accuracy:.1%}{rejected}")
                return best.classifiers
            best = leader

    def _try_subset(self, classifiers: Sequence[TrainedClassifier]) -> ModelCandidate:
        try:
            return self._cross_validate(classifiers, "logistic")
        except TooFewGroupsError:
            return self._cross_validate(classifiers, "threshold")

    def _select_fusion(self, classifiers: Sequence[TrainedClassifier]) -> ModelCandidate:
        methods = (self._recipe.fusion,) if self._recipe.fusion else FUSION_METHODS
        candidates: dict[str, ModelCandidate] = {}
        for method in methods:
            with suppress(TooFewGroupsError):
                candidates[method] = self._cross_validate(classifiers, method)
        if not candidates:
            raise DatasetError(f"there are too few groups for --fusion {methods[0]}")
        return self._select_best("Fusion", candidates)

    def _select_best(self, label: str, candidates: Mapping[str, ModelCandidate]) -> ModelCandidate:
        """Prefer earlier, simpler candidates unless a later one exceeds the minimum gain."""
        best_name = next(iter(candidates))
        for name, candidate in candidates.items():
            if candidate.accuracy >= candidates[best_name].accuracy + self._min_gain:
                best_name = name
        details = f"of {_format_accuracies(candidates)}" if len(candidates) > 1 else "as given"
        self.remarks.append(f"{label}: {best_name}, {details}")
        return candidates[best_name]

    def _cross_validate(
        self, trained: Sequence[TrainedClassifier], method: FusionMethod
    ) -> ModelCandidate:
        classifiers = [item.classifier for item in trained]
        vectors = build_fusion_vectors(classifiers, [item.out_of_fold_columns for item in trained])
        columns = np.repeat(range(len(classifiers)), [c.snippets.overlap for c in classifiers])
        folds = self._folds[self._sample_indices]

        def fit_rows(rows: BoolArray | slice) -> ScoreFusion:
            labels, datasets = self._second_labels[rows], self._second_datasets[rows]
            parameters = fit_fusion(method, vectors[rows], labels, datasets, folds[rows], columns)
            is_vote = self._recipe.pooling == "vote"
            return ScoreFusion("vote" if is_vote else method, parameters=parameters)

        scores = np.empty(len(vectors))
        for fold in np.unique(folds):
            scores[folds == fold] = fit_rows(folds != fold).score_seconds(vectors[folds == fold])
        return self._tune_threshold(ModelCandidate(tuple(trained), fit_rows(slice(None)), scores))

    def _tune_threshold(self, model: ModelCandidate) -> ModelCandidate:
        all_samples = np.ones(len(self._labels), bool)
        threshold, accuracy = self._find_threshold(*self._compute_scores(model), all_samples)
        return replace(model, threshold=threshold, accuracy=accuracy)

    def _compute_scores(self, model: ModelCandidate) -> tuple[Scores, Scores]:
        """Return the smoothed scores per file and per second."""
        sigma, order = model.fusion.smoothing, self._concatenation_order
        second_scores = np.empty(len(order))
        second_scores[order] = smooth_scores(model.fused_scores[order], sigma)
        timelines = np.split(model.fused_scores, np.cumsum(self._second_counts)[:-1])
        file_scores = [model.fusion.score_file(smooth_scores(t, sigma)) for t in timelines]
        return np.array(file_scores, float), second_scores

    def _find_threshold(
        self, file_scores: Scores, second_scores: Scores, file_mask: BoolArray
    ) -> tuple[float, float]:
        min_threshold = 0.0
        if self._recipe.false_alarms is not None:
            in_negative_dataset = ~np.isin(self._datasets, self._datasets[self._labels])
            # The false alarm limit applies to real files, not to their augmented copies.
            negative_scores = file_scores[file_mask & self._is_original & in_negative_dataset]
            min_threshold = find_min_threshold(negative_scores, self._recipe.false_alarms)
        # Only snippet pooling localises events in time.
        second_mask = file_mask[self._sample_indices] & (self._recipe.pooling == "snippets")
        if second_mask.any() and self._labels[file_mask].all():
            # Without a negative file, flagging every file would count as correct.
            file_mask = np.zeros_like(file_mask)
        weights = np.concatenate([self._weights[file_mask], self._second_weights[second_mask]])
        return find_best_threshold(
            np.concatenate([file_scores[file_mask], second_scores[second_mask]]),
            np.concatenate([self._labels[file_mask], self._second_labels[second_mask]]),
            weights / weights.sum(),
            min_threshold,
        )


def _assign_runs(labels: BoolArray) -> Indices:
    """Return a random sort key for each sample. Short runs of one class share a key."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    keys = np.empty(len(labels), np.intp)
    keys[by_class] = rng.permutation(len(labels))[np.arange(len(labels)) // _SAMPLES_PER_RUN]
    return keys


def _format_accuracies(candidates: Mapping[str, ModelCandidate]) -> str:
    return " | ".join(f"{name} {model.accuracy:.1%}" for name, model in candidates.items())
