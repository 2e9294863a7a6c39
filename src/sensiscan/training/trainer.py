"""The entry points of training: from data sets to a stored model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import msgspec

from sensiscan.errors import DatasetError, UsageError
from sensiscan.models.base import ErrorRates, ModelName
from sensiscan.models.frame.pooling import EnsembleMethod
from sensiscan.models.loader import check_output_directory, load_model, save_model
from sensiscan.models.snippet.detector import SnippetDetector
from sensiscan.models.snippet.manifest import SnippetManifest, serialize_detector
from sensiscan.paths import AnyPath, list_paths
from sensiscan.training.codebook import fit_codebooks
from sensiscan.training.dataset import Clip, load_clips, warn_about_datasets
from sensiscan.training.ensemble import fit_ensemble
from sensiscan.training.feature_cache import TrainingSample, prepare_samples
from sensiscan.training.folds import assign_folds
from sensiscan.training.model_selection import ModelSelector
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import Recipe
from sensiscan.training.svm import train_classifier
from sensiscan.types import ModelInfo

MAX_INNER_FOLD_COUNT = 4


@dataclass(frozen=True)
class FittedModel:
    detector: SnippetDetector
    threshold: float
    lower_threshold: float
    error_rates: tuple[ErrorRates, ...]
    remarks: tuple[str, ...]

    def serialize(self, concept: str, description: str) -> tuple[SnippetManifest, dict[str, bytes]]:
        return serialize_detector(
            self.detector,
            name=concept,
            concept=concept,
            description=description,
            threshold=self.threshold,
            lower_threshold=self.lower_threshold,
            error_rates=self.error_rates,
        )


@dataclass(frozen=True)
class TrainingResult:
    model: ModelInfo
    error_rates: tuple[ErrorRates, ...]
    remarks: tuple[str, ...]
    """The selected hyperparameters, with the accuracies of the alternatives."""


def train(
    folders: AnyPath | Sequence[AnyPath],
    concept: str,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    cache: str | Path | None = None,
    progress: Progress | None = None,
) -> TrainingResult:
    """Train a model for `concept` and write it to the new directory `output`."""
    recipe, progress, output = recipe or Recipe(), progress or Progress(), Path(output)
    clips = _validate_and_load_clips(
        [Path(path) for path in list_paths(folders)], concept, output, progress
    )
    recipe.check_requirements(clips)
    warn_about_datasets(clips, progress)
    samples = prepare_samples(clips, recipe.required_channels, recipe.copies, cache, progress)
    fitted = fit_model(samples, recipe, progress)
    video_count = sum(sample.is_original for sample in samples)
    if not any(item.weights.any() for c in fitted.detector.classifiers for item in c.inputs):
        group_count = len({sample.clip.group for sample in samples})
        raise DatasetError(
            "training failed: no classifier beat chance on held-out groups "
            f"({video_count:,} videos, {group_count:,} groups); add videos from more groups"
        )
    save_model(output, *fitted.serialize(concept, f"Trained on {video_count:,} videos."))
    return TrainingResult(load_model(output).info, fitted.error_rates, fitted.remarks)


def train_ensemble(
    folders: AnyPath | Sequence[AnyPath],
    concept: str,
    output: str | Path,
    members: Sequence[str | Path],
    joining: EnsembleMethod,
    *,
    progress: Progress | None = None,
) -> TrainingResult:
    """Combine the frame models `members`, given by name or path, into a self-contained model."""
    progress, output = progress or Progress(), Path(output)
    clips = _validate_and_load_clips(
        [Path(path) for path in list_paths(folders)], concept, output, progress
    )
    manifest, files = fit_ensemble(clips, members, joining, progress, concept)
    warn_about_datasets(clips, progress)
    save_model(output, manifest, files)
    return TrainingResult(load_model(output).info, manifest.error_rates, ())


def _validate_and_load_clips(
    dataset_paths: Sequence[str | Path], concept: str, output: Path, progress: Progress
) -> list[Clip]:
    try:
        msgspec.convert(concept, ModelName)
    except msgspec.ValidationError as error:
        message = f"--concept {concept!r} must be up to 64 letters, digits, spaces and .+-_"
        raise UsageError(message) from error
    check_output_directory(output)
    return load_clips(dataset_paths, progress, concept)


def fit_model(samples: Sequence[TrainingSample], recipe: Recipe, progress: Progress) -> FittedModel:
    """Fit all parameters and select all hyperparameters, using only `samples`."""
    clips = [sample.clip for sample in samples if sample.is_original]
    fold_count = min(MAX_INNER_FOLD_COUNT, recipe.count_groups(clips))
    folds = assign_folds(clips, fold_count)
    get_codebooks = cache(partial(fit_codebooks, samples, hint_direction=recipe.hint_direction))
    if recipe.channels is not None:
        # Fail before any classifier is trained if a requested channel has too few descriptors.
        for channel in recipe.required_channels:
            get_codebooks(channel)
    trained, remarks = [], []
    for spec in recipe.classifier_specs:
        try:
            trained.append(train_classifier(samples, spec, get_codebooks, folds, recipe, progress))
            remarks.append(trained[-1].remark)
        except DatasetError as error:
            if recipe.channels is not None:
                raise
            remarks.append(f"Skipped: {error}")
    if not trained:
        raise DatasetError("no channel extracts enough descriptors from these videos to train on")

    selector = ModelSelector(samples, folds, recipe)
    best = selector.select_model(trained)
    # This text goes into the manifest, and so into the model's hash.
    method = f"{fold_count} folds by source; the settings were chosen on the same folds"
    error_rates = selector.estimate_error_rates(best, method)
    if all(clip.is_positive for clip in clips):
        remarks.append("No video is entirely negative, so per-file false alarms are not measured")
    detector = SnippetDetector([item.classifier for item in best.classifiers], best.fusion)
    thresholds = best.threshold, selector.select_lower_threshold(best)
    return FittedModel(detector, *thresholds, error_rates, (*remarks, *selector.remarks))
