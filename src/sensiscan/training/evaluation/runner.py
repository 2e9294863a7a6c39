"""Tests recipes and stored models on the same splits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import cv2

from sensiscan.analysis.video import analyse_video, merge_track_timelines
from sensiscan.errors import DatasetError, UsageError
from sensiscan.formatting import escape_invalid_utf8
from sensiscan.models.base import Model
from sensiscan.models.loader import load_model
from sensiscan.models.snippet.detector import SnippetDetector
from sensiscan.paths import AnyPath, list_paths
from sensiscan.training.dataset import Clip, load_clips
from sensiscan.training.evaluation.splits import EvaluationSplit, make_splits
from sensiscan.training.evaluation.summary import (
    ClipOutcome,
    EvaluationSummary,
    UntestedVideo,
    build_summary,
)
from sensiscan.training.feature_cache import TrainingSample, prepare_samples
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import Recipe
from sensiscan.training.trainer import FittedModel, fit_model
from sensiscan.types import Analysis, Status, Timeline


@dataclass(frozen=True)
class Evaluation:
    """`outcomes` and `fits` are keyed by configuration name. Only recipes have `fits`."""

    summary: EvaluationSummary
    outcomes: dict[str, list[ClipOutcome]]
    fits: dict[str, list[tuple[EvaluationSplit, FittedModel]]]


def evaluate(
    folders: AnyPath | Sequence[AnyPath],
    configurations: Sequence[Recipe | str | Path],
    protocol: str = "5",
    *,
    concept: str | None = None,
    cache: str | Path | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Train and test each recipe on every split. Test each model, by name or path, unchanged.

    `protocol` is a fold count, a repeat count and fold count such as "3x2", or "folders".
    """
    skip_reasons: dict[Path, str] = {}
    caller_progress = progress or Progress()

    def record_skip(path: Path, reason: str) -> None:
        skip_reasons[path] = reason
        caller_progress.on_skip(path, reason)

    progress = replace(caller_progress, on_skip=record_skip)
    recipes = [entry for entry in configurations if isinstance(entry, Recipe)]
    models = {str(m): load_model(m) for m in configurations if not isinstance(m, Recipe)}
    for model in models.values():
        model.check_dependencies()
    if not configurations:
        raise UsageError("configurations is empty; give a recipe or a model to evaluate")
    # Validate `protocol` before reading any video.
    make_splits([], protocol)
    clips = load_clips([Path(path) for path in list_paths(folders)], progress, concept)
    if not (splits := make_splits(clips, protocol)):
        raise DatasetError("no data set can be held out, because none has positives")
    for split, recipe in product(splits, recipes):
        try:
            recipe.check_requirements(split.select_training_clips(clips))
        except DatasetError as error:
            raise DatasetError(f"with {split.name} held out, {error}") from error

    outcomes = _test_stored_models(models, clips, splits, progress) if models else {}
    fits: dict[str, list[tuple[EvaluationSplit, FittedModel]]] = {}
    for recipe in recipes:
        samples = prepare_samples(clips, recipe.required_channels, recipe.copies, cache, progress)
        name = f"{recipe.name} ({len(outcomes) + 1})" if recipe.name in outcomes else recipe.name
        outcomes[name], fits[name] = [], []
        for split in progress.track_items(f"Testing {name}", splits, len(splits)):
            training_clips = split.select_training_clips(clips)
            fitted = fit_model([s for s in samples if s.clip in training_clips], recipe, progress)
            fits[name].append((split, fitted))
            outcomes[name] += _test_fitted_model(fitted, split, samples, progress)
    if not all(outcomes.values()):
        raise DatasetError("none of the videos could be decoded completely")
    tested_clips = {outcome.clip for group in outcomes.values() for outcome in group}
    summary = build_summary(protocol, len(tested_clips), outcomes)
    left_out = list(_iter_untested_videos(clips, outcomes, skip_reasons))
    return Evaluation(replace(summary, left_out=left_out), outcomes, fits)


def _iter_untested_videos(
    clips: Sequence[Clip], outcomes: Mapping[str, list[ClipOutcome]], reasons: Mapping[Path, str]
) -> Iterator[UntestedVideo]:
    tested_paths = {name: {o.clip.path for o in group} for name, group in outcomes.items()}
    for path in sorted({*reasons, *(clip.path for clip in clips)}):
        if names := [name for name, paths in tested_paths.items() if path not in paths]:
            reason = reasons.get(path, "its data set has no positives, so it is never held out")
            yield UntestedVideo(escape_invalid_utf8(str(path)), escape_invalid_utf8(reason), names)


def _test_fitted_model(
    fitted: FittedModel, split: EvaluationSplit, samples: list[TrainingSample], progress: Progress
) -> Iterator[ClipOutcome]:
    samples = [s for s in samples if s.is_original and s.clip in split.test_clips]
    tasks = [(fitted.detector, fitted.threshold, sample) for sample in samples]
    timelines = progress.run_tasks("Scoring", score_sample, tasks)
    for sample, timeline in zip(samples, timelines, strict=True):
        duration = sample.coverage.duration
        yield ClipOutcome(sample.clip, split.name, duration, timeline, fitted.threshold)


def score_sample(detector: SnippetDetector, threshold: float, sample: TrainingSample) -> Timeline:
    scorer = detector.create_scorer()
    for channel in detector.channels:
        for features in sample.iter_feature_batches(channel):
            scorer.add_features(channel, features)
    return merge_track_timelines([scorer.finish(sample.coverage)], threshold)


def _test_stored_models(
    models: dict[str, Model], clips: list[Clip], splits: list[EvaluationSplit], progress: Progress
) -> dict[str, list[ClipOutcome]]:
    references = [(model.info.location, model.info.sha256) for model in models.values()]
    clips = [clip for clip in clips if any(clip in split.test_clips for split in splits)]
    analyses = progress.run_tasks("Analysing", _analyse_clip, [(c, references) for c in clips])
    outcomes: dict[str, list[ClipOutcome]] = {name: [] for name in models}
    for clip, analysis in zip(clips, analyses, strict=True):
        coverage = analysis.coverage
        if coverage.status is not Status.COMPLETE or not coverage.duration:
            progress.report_skipped_video(clip.path, str(coverage.reason or coverage.status))
            continue
        clip.check_duration(coverage.duration)
        for name, model in models.items():
            timeline = analysis.timelines[model.info.sha256]
            outcomes[name] += [
                ClipOutcome(clip, split.name, coverage.duration, timeline, model.info.threshold)
                for split in splits
                if clip in split.test_clips
            ]
    return outcomes


@cache
def _load_cached_model(location: str, sha256: str) -> Model:
    """`sha256` is only a cache key: a worker outlives an evaluation, and the model may change."""
    return load_model(location)


def _analyse_clip(clip: Clip, model_references: list[tuple[str, str]]) -> Analysis:
    cv2.setNumThreads(1)
    models = [_load_cached_model(*reference) for reference in model_references]
    with clip.open() as file:
        return analyse_video(file, clip.path.name, models)
