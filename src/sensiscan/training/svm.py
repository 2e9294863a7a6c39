"""Trains one snippet classifier, and computes its out-of-fold scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from sensiscan.channels.registry import AnyDescriptorSettings
from sensiscan.errors import DatasetError
from sensiscan.kernels.mean_pooling import Pooler
from sensiscan.kernels.native import FloatArray
from sensiscan.models.snippet.detector import ClassifierInput, SnippetClassifier
from sensiscan.models.snippet.fusion import sigmoid
from sensiscan.timeline.snippets import Scores
from sensiscan.training.feature_cache import TrainingSample
from sensiscan.training.folds import BoolArray, Indices, compute_balanced_weights
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import ClassifierSpec, Recipe
from sensiscan.training.snippet_set import ChannelEncoding, SnippetSet

# These two limits bound the memory, whatever the size of the data set.
MAX_SNIPPETS_PER_CLASS = 3200
MAX_HARD_NEGATIVES = 1600
_MIN_HARD_MARGIN = -1.0
_SVM_COSTS = (1.0, 4.0, 16.0)
_BLOCK_COLUMNS = 4096


@dataclass(frozen=True, eq=False)
class TrainedClassifier:
    classifier: SnippetClassifier
    out_of_fold_columns: Scores
    """Its columns of the fusion vectors, with one row for every second of every sample."""
    left_out_columns: Scores
    """The same, but from SVMs without the sample's whole data set, where there are such SVMs."""
    remark: str
    fold_classifiers: list[SnippetClassifier]
    """For each fold, the classifier that was trained without it."""


def fit_platt_scaling(margins: Scores, labels: BoolArray, weights: Scores) -> tuple[float, float]:
    """Return the slope and offset; (0, 0) unless the score would rise with the margin."""
    regression = LogisticRegression(C=30).fit(margins[:, None], labels, weights / weights.mean())
    slope = float(regression.coef_[0, 0])
    return (slope, float(regression.intercept_[0])) if slope > 0 else (0.0, 0.0)


def train_classifier(
    samples: Sequence[TrainingSample],
    spec: ClassifierSpec,
    get_codebooks: Callable[[AnyDescriptorSettings], Sequence[Pooler]],
    group_folds: Mapping[str, int],
    recipe: Recipe,
    progress: Progress,
) -> TrainedClassifier:
    """Select C on a sample of the snippets, add hard negatives, retrain, and calibrate."""
    channel_weights = np.array([1.0] + [channel.secondary_weight for channel in spec.channels[1:]])
    encodings = [
        ChannelEncoding(channel, get_codebooks(channel), float(fraction) ** 0.5)
        for channel, fraction in zip(
            spec.channels, channel_weights / channel_weights.sum(), strict=True
        )
    ]
    snippets = SnippetSet(samples, spec, encodings, recipe)
    folds = np.array([group_folds[s.clip.group] for s in samples])[snippets.sample_indices]
    masks = {"positive": snippets.is_positive, "negative": snippets.is_negative}
    for class_name, mask in masks.items():
        if len(set(folds[mask])) < 2:
            raise DatasetError(f"channel {spec.name} has {class_name} snippets in too few groups")

    solver = _DualSvmSolver(snippets, progress)
    class_rows = [snippets.sample_rows(mask, MAX_SNIPPETS_PER_CLASS) for mask in masks.values()]
    solver.add_rows(np.concatenate(class_rows))
    fold_masks = [folds == fold for fold in range(folds.max() + 1)]
    cost, solution = solver.select_cost(fold_masks, folds)

    unused = np.setdiff1d(np.flatnonzero(snippets.is_negative), solver.rows)
    unused_margins = solver.compute_margins(solution, unused)[np.arange(len(unused)), folds[unused]]
    hard_count = min(np.count_nonzero(unused_margins > _MIN_HARD_MARGIN), MAX_HARD_NEGATIVES)
    solver.add_rows(unused[np.argsort(-unused_margins)[:hard_count]])

    dataset_masks = _list_left_out_masks(snippets)
    solution = solver.solve_folds(cost, [*fold_masks, *dataset_masks, np.zeros(len(folds), bool)])
    rows = np.arange(len(folds))
    margins = solver.compute_margins(solution, rows)
    slope, offset = solver.calibrate_margins(margins[rows, folds])
    all_weights = solver.compute_primal_weights(solution.duals).T * np.float32(slope)
    *held_out_classifiers, classifier = (
        _build_classifier(encodings, spec, weights, slope * bias + offset)
        for weights, bias in zip(all_weights, solution.biases, strict=True)
    )
    left_out = folds.copy()
    for index, mask in enumerate(dataset_masks, len(fold_masks)):
        left_out[mask] = index
    out_of_fold_columns, left_out_columns = (
        _compute_columns(classifier, snippets, slope * margins[rows, svm_indices] + offset)
        for svm_indices in (folds, left_out)
    )
    remark = (
        f"{spec.name}: C = {cost:g}, from {len(solver.rows):,} of "
        f"{len(rows):,} snippets, {hard_count:,} of them mined as hard negatives"
    )
    fold_classifiers = held_out_classifiers[: len(fold_masks)]
    return TrainedClassifier(
        classifier, out_of_fold_columns, left_out_columns, remark, fold_classifiers
    )


def _list_left_out_masks(snippets: SnippetSet) -> list[BoolArray]:
    """Return a mask for each data set with positives without which both classes remain."""
    datasets = np.array([s.clip.dataset for s in snippets.samples])[snippets.sample_indices]
    masks = (datasets == name for name in np.unique(datasets[snippets.is_positive]))
    return [m for m in masks if snippets.is_positive[~m].any() and snippets.is_negative[~m].any()]


def _compute_columns(classifier: SnippetClassifier, snippets: SnippetSet, logits: Scores) -> Scores:
    # `compute_fusion_columns` adds the bias back.
    products, indices = logits - classifier.bias, snippets.snippet_indices.tolist()
    bounds = np.searchsorted(snippets.sample_indices, np.arange(len(snippets.samples) + 1))
    columns = []
    for sample, (start, stop) in zip(snippets.samples, pairwise(bounds), strict=True):
        sample_products = dict(zip(indices[start:stop], products[start:stop], strict=True))
        columns.append(classifier.compute_fusion_columns(sample_products, sample.coverage))
    return np.concatenate(columns)


def _build_classifier(
    encodings: Sequence[ChannelEncoding], spec: ClassifierSpec, weights: FloatArray, bias: float
) -> SnippetClassifier:
    slices = np.split(weights, np.cumsum([encoding.vector_length for encoding in encodings])[:-1])
    inputs = [
        ClassifierInput(encoding.channel, encoding.codebooks, weight_slice * encoding.scale)
        for encoding, weight_slice in zip(encodings, slices, strict=True)
    ]
    return SnippetClassifier(inputs, spec.layout, bias)


@dataclass(frozen=True)
class _SvmSolution:
    """Several SVMs: a column of `duals` and an element of `biases` for each."""

    duals: FloatArray
    biases: Scores


class _DualSvmSolver:
    """Solves a linear SVM in dual form, which is smaller here: dimensions outnumber rows."""

    def __init__(self, snippets: SnippetSet, progress: Progress) -> None:
        self._snippets, self._progress = snippets, progress
        capacity = min(len(snippets.is_positive), 2 * MAX_SNIPPETS_PER_CLASS + MAX_HARD_NEGATIVES)
        self._vectors = np.empty((capacity, snippets.vector_length), np.float16)
        self._gram = np.zeros((capacity, capacity), np.float32)
        self.rows: Indices = np.empty(0, np.intp)

    def add_rows(self, rows: Indices) -> None:
        """Add these rows of the snippet set to the training set and the Gram matrix."""
        if not len(rows := np.sort(rows)):
            return
        start = stop = len(self.rows)
        for batch in self._snippets.encode_rows(rows, self._progress):
            self._vectors[stop : stop + len(batch)] = batch
            stop += len(batch)
        self.rows = np.concatenate([self.rows, rows])
        for block in self._iter_column_blocks():
            self._gram[start:stop, :stop] += block[start:] @ block.T
        self._gram[:start, start:stop] = self._gram[start:stop, :start].T

    def select_cost(
        self, fold_masks: Sequence[BoolArray], folds: Indices
    ) -> tuple[float, _SvmSolution]:
        """Return the cost with the lowest calibrated log loss out of fold, and its solution."""
        labels = self._snippets.is_positive[self.rows]
        weights, trials = self._compute_row_weights(self.rows), []
        for cost in _SVM_COSTS:
            solution = self.solve_folds(cost, fold_masks)
            margins = self.compute_margins(solution, self.rows)
            margins = margins[np.arange(len(self.rows)), folds[self.rows]]
            slope, offset = fit_platt_scaling(margins, labels, weights)
            loss = log_loss(labels, sigmoid(slope * margins + offset), sample_weight=weights)
            trials.append((loss, cost, solution))
        return min(trials, key=lambda trial: trial[0])[1:]

    def solve_folds(self, cost: float, excluded_masks: Sequence[BoolArray]) -> _SvmSolution:
        """Train one SVM for each mask, without the snippets that it selects."""
        labels, row_count = self._snippets.is_positive[self.rows], len(self.rows)
        weights = self._compute_row_weights(self.rows)
        duals = np.zeros((row_count, len(excluded_masks)), np.float32)

        def fit_svm(index: int, is_excluded: BoolArray) -> float:
            rows = np.flatnonzero(~is_excluded[self.rows])
            if len(set(labels[rows])) < 2:  # The row limit can exclude all of a class's rest.
                return 0.0
            svm = SVC(C=cost, kernel="precomputed", tol=0.01)
            svm.fit(self._gram.take(rows, 0).take(rows, 1), labels[rows], weights[rows] * row_count)
            duals[rows[svm.support_], index] = svm.dual_coef_[0]
            return float(svm.intercept_[0])

        tasks = list(enumerate(excluded_masks))
        biases = self._progress.run_tasks("Fitting the SVM", fit_svm, tasks, use_threads=True)
        return _SvmSolution(duals, np.array(list(biases)))

    def compute_primal_weights(self, duals: FloatArray) -> FloatArray:
        return np.concatenate([block.T @ duals for block in self._iter_column_blocks()])

    def compute_margins(self, solution: _SvmSolution, rows: Indices) -> Scores:
        """Return each SVM's margins for `rows`."""
        margins = np.empty((len(self._snippets.is_positive), len(solution.biases)))
        margins[self.rows] = self._gram[: len(self.rows), : len(self.rows)] @ solution.duals
        if len(unused := np.setdiff1d(rows, self.rows)):
            weights = self.compute_primal_weights(solution.duals)
            margins[unused] = self._snippets.project_rows(unused, weights, self._progress)
        return np.asarray(margins[rows] + solution.biases)

    def calibrate_margins(self, margins: Scores) -> tuple[float, float]:
        """Fit Platt scaling on all labelled snippets, since mining biases the training set."""
        rows = np.flatnonzero(self._snippets.is_positive | self._snippets.is_negative)
        labels = self._snippets.is_positive[rows]
        return fit_platt_scaling(margins[rows], labels, self._compute_row_weights(rows))

    def _compute_row_weights(self, rows: Indices) -> Scores:
        """Weight each sample by the square root of its snippet count, then balance the classes."""
        indices = self._snippets.sample_indices[rows]
        datasets = [self._snippets.samples[index].clip.dataset for index in indices]
        weights = np.bincount(indices)[indices].astype(np.float64) ** -0.5
        return compute_balanced_weights(self._snippets.is_positive[rows], datasets, weights)

    def _iter_column_blocks(self) -> Iterator[FloatArray]:
        for start in range(0, self._vectors.shape[1], _BLOCK_COLUMNS):
            yield self._vectors[: len(self.rows), start : start + _BLOCK_COLUMNS].astype(np.float32)
