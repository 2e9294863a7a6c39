"""Trains an SVM, and scores each video with SVMs that did not train on its source."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sensiscan.models.snippet.detector import ScoreFusion, SnippetClassifier
from sensiscan.timeline.snippets import Scores, compute_second_spans
from sensiscan.training.codebook import fit_codebooks
from sensiscan.training.feature_cache import prepare_samples
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import Recipe
from sensiscan.training.svm import train_classifier
from violence.videos import TrainingVideo


def train_svm(
    videos: Sequence[TrainingVideo], channels: str, cache: Path, progress: Progress
) -> tuple[SnippetClassifier, list[Scores], list[Scores]]:
    """Return the classifier, and each video's scores without its fold and without its data set."""
    recipe, clips = Recipe(channels=channels), [video.clip for video in videos]
    samples = prepare_samples(clips, recipe.required_channels, 0, cache, progress)
    assert len(samples) == len(videos), "a video could not be decoded"
    (spec,), folds = recipe.classifier_specs, {video.clip.group: video.fold for video in videos}
    get_codebooks = partial(fit_codebooks, samples)
    trained = train_classifier(samples, spec, get_codebooks, folds, recipe, progress)
    progress.say(trained.remark)
    ends = np.cumsum([len(compute_second_spans(sample.coverage.duration)) for sample in samples])
    out_of_fold, left_out = (
        np.split(ScoreFusion().score_seconds(columns), ends[:-1])
        for columns in (trained.out_of_fold_columns, trained.left_out_columns)
    )
    return trained.classifier, out_of_fold, left_out
