"""Fits the meta-learners that fuse the classifiers' scores (Moreira 6.1.1)."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from sensiscan.models.snippet.fusion import (
    FusionMethod,
    FusionParameters,
    compute_logits,
    compute_rbf_margins,
    impute_missing,
    sigmoid,
)
from sensiscan.timeline.snippets import Scores
from sensiscan.training.folds import BoolArray, Indices, compute_balanced_weights
from sensiscan.training.svm import fit_platt_scaling

_MAX_SVM_ROWS = 1500
_SVM_GRID = ((0.3, 1.0), (3.0, 1.0), (0.3, 4.0), (3.0, 4.0))
"""Pairs of C and `gamma_scale`, which is gamma times the vector length."""


class TooFewGroupsError(Exception):
    """Holding out a fold leaves a class without examples."""


def fit_fusion(
    method: FusionMethod,
    vectors: Scores,
    labels: BoolArray,
    datasets: ArrayLike,
    folds: Indices,
    column_classifiers: Indices,
) -> FusionParameters:
    """Fit on out-of-fold `vectors`. `column_classifiers` has each column's classifier index."""
    if method == "threshold":
        return {}
    weights = _balance_missing_patterns(vectors, labels, datasets)
    if method == "logistic":
        return _fit_logistic(compute_logits(vectors), labels, weights, column_classifiers)
    if method == "bayes":
        return {"log_odds": _fit_naive_bayes(vectors, labels, weights)}
    row_count = min(_MAX_SVM_ROWS, 2 * len(labels))
    rows = np.random.default_rng(0).choice(len(labels), row_count, p=weights / weights.sum())
    return _fit_calibrated_svm(impute_missing(vectors[rows]), labels[rows], folds[rows])


def _balance_missing_patterns(vectors: Scores, labels: BoolArray, datasets: ArrayLike) -> Scores:
    """Return weights that balance the classes within each pattern of missing scores.

    Otherwise a missing audio track would become evidence wherever it correlates with the label.
    """
    is_missing = np.isnan(vectors)
    weights = compute_balanced_weights(labels, datasets) * ~is_missing.all(axis=1)
    patterns = np.unique(np.packbits(is_missing, axis=1), axis=0, return_inverse=True)[1].ravel()
    totals = np.zeros((patterns.max() + 1, 2))
    np.add.at(totals, (patterns, labels.astype(int)), weights)
    if not totals.min(axis=1).any():
        raise TooFewGroupsError
    class_totals = np.maximum(totals[patterns, labels.astype(int)], 1e-300)
    return np.asarray(weights * totals.min(axis=1)[patterns] / class_totals)


def _fit_logistic(
    logits: Scores, labels: BoolArray, weights: Scores, column_classifiers: Indices
) -> FusionParameters:
    """Fit one non-negative weight per classifier: short clips cannot determine one per column."""
    classifier_count = column_classifiers.max() + 1
    averaging = np.eye(classifier_count)[column_classifiers] / np.bincount(column_classifiers)
    means, is_active = logits @ averaging, np.ones(classifier_count, bool)
    while True:
        regression = LogisticRegression().fit(means * is_active, labels, weights / weights.mean())
        if (regression.coef_[0] >= 0).all():
            return {"weights": averaging @ regression.coef_[0], "bias": regression.intercept_[0]}
        is_active &= regression.coef_[0] > 0


def _fit_naive_bayes(vectors: Scores, labels: BoolArray, weights: Scores) -> Scores:
    """Return the log odds of scores binarised at 0.5, with Laplace smoothing and equal priors."""
    counts = weights / weights.sum() * np.count_nonzero(weights)
    bins = np.array([vectors < 0.5, vectors >= 0.5])
    negative, positive = (1 + (counts * (labels == label)) @ bins for label in (False, True))
    return np.asarray(np.log(positive / positive.sum(axis=0) / (negative / negative.sum(axis=0))))


def _fit_calibrated_svm(vectors: Scores, labels: BoolArray, folds: Indices) -> FusionParameters:
    trials = []
    for cost, gamma_scale in _SVM_GRID:
        margins = np.zeros(len(labels))
        for fold in np.unique(folds):
            is_test = folds == fold
            svm = _fit_rbf_svm(vectors[~is_test], labels[~is_test], cost, gamma_scale)
            margins[is_test] = compute_rbf_margins(svm, vectors[is_test])
        slope, offset = fit_platt_scaling(margins, labels, np.ones(len(labels)))
        loss = log_loss(labels, sigmoid(slope * margins + offset))
        trials.append((loss, cost, gamma_scale, slope, offset))
    _, cost, gamma_scale, slope, offset = min(trials)
    svm = _fit_rbf_svm(vectors, labels, cost, gamma_scale)
    return {**svm, "weights": slope * svm["weights"], "bias": slope * svm["bias"] + offset}


def _fit_rbf_svm(
    vectors: Scores, labels: BoolArray, cost: float, gamma_scale: float
) -> FusionParameters:
    if len(set(labels)) < 2:
        raise TooFewGroupsError
    svm = SVC(C=cost, gamma=gamma_scale / vectors.shape[1]).fit(vectors, labels)
    return {
        "support": svm.support_vectors_,
        "weights": svm.dual_coef_[0],
        "bias": np.asarray(svm.intercept_[0]),
        "gamma": np.asarray(svm.gamma),
    }
