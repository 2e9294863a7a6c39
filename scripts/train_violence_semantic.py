"""Trains the bundled violence-semantic model, evaluates its recipe, and writes its model card.

python scripts/train_violence_semantic.py CORPUS [--cache DIRECTORY]
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from splicing import FPS, HEIGHT, WIDTH, splice_clips

from sensiscan.analysis.video import analyse_video
from sensiscan.cli.progress import open_progress_display
from sensiscan.models.loader import load_model, save_model
from sensiscan.training.dataset import load_clips
from sensiscan.training.evaluation.runner import evaluate
from sensiscan.training.evaluation.splits import EvaluationSplit
from sensiscan.training.evaluation.summary import (
    ALL_DATASETS,
    ClipOutcome,
    EvaluationMetrics,
    compute_metrics,
)
from sensiscan.training.evaluation.tables import format_metric
from sensiscan.training.feature_cache import prepare_samples
from sensiscan.training.metrics import compute_mean
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import Recipe
from sensiscan.training.trainer import FittedModel, fit_model

SCRIPTS_DIRECTORY = Path(__file__).resolve().parent
DATASETS = ("hockey", "crowd", "surveillance", "everyday")
# No audio channel: in this corpus, the presence of audio correlates with the label.
# TRoF at half the frame rate and one octave is as accurate here, and three times as fast.
CHANNELS = "flow+hog+trof:rate=12.5:octaves=1:block=12:points=250"
METHOD = "5 folds by source, with everything chosen inside the training folds"


@dataclass(frozen=True)
class BundledModelSpec:
    """The template of the model card is scripts/NAME_card.md."""

    name: str
    description: str
    recipe: Recipe
    splice_round_count: int = 5
    needs_colour: bool = False


SEMANTIC_SPEC = BundledModelSpec(
    name="violence-semantic",
    description="Fights and crowd violence, from motion and SigLIP. Needs `models pull`.",
    recipe=Recipe(
        channels=f"{CHANNELS}+semantic",
        false_alarms=0.01,
        # Augmented copies would duplicate the embeddings, biasing the SVM against motion.
        copies=0,
        hints=(
            "people fighting",
            "a fist fight",
            "a violent brawl",
            "a man punching another man",
            "people wrestling and hitting each other",
            "a riot",
            "a person kicking someone",
            "a physical assault",
        ),
        counter_hints=(
            "people walking",
            "people standing calmly",
            "people playing sports",
            "a crowd cheering",
            "people talking",
            "an ordinary scene",
            "people dancing",
            "a peaceful gathering",
        ),
    ),
    splice_round_count=2,
    needs_colour=True,
)


def evaluate_spliced_video(
    spec: BundledModelSpec, split: EvaluationSplit, fitted: FittedModel, seed: int
) -> ClipOutcome:
    """Save and reload the model and decode the video, as a scan does."""
    with tempfile.TemporaryDirectory() as directory:
        path, model_directory = Path(directory, "spliced.mp4"), Path(directory, "model")
        clip = splice_clips(
            split.test_clips, path, spec.splice_round_count, seed, spec.needs_colour
        )
        save_model(model_directory, *fitted.serialize("violence", ""))
        model = load_model(model_directory)
        with path.open("rb") as file:
            analysis = analyse_video(file, path.name, [model])
    timeline, duration = analysis.timelines[model.info.sha256], analysis.coverage.analysed_seconds
    return ClipOutcome(clip, split.name, duration, timeline, fitted.threshold)


def format_markdown_rows(metrics_by_name: dict[str, EvaluationMetrics]) -> str:
    lines = []
    for name, metrics in metrics_by_name.items():
        files = metrics.files
        cells = [format_metric(r, ".1%") for r in (files.tpr, files.tnr, files.balanced_accuracy)]
        cells += [format_metric(files.auc), format_metric(metrics.false_segments_per_hour, ".0f")]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def build_model(
    spec: BundledModelSpec, corpus: Path, output: Path, cache: Path | None, progress: Progress
) -> str:
    """Replace the directory `output` with the new model, and return its model card."""
    recipe, directories = spec.recipe, [corpus / name for name in DATASETS]
    cross_validation = evaluate(directories, [recipe], "5", cache=cache, progress=progress)
    by_dataset = dict(cross_validation.summary.configurations[recipe.name].folders)
    del by_dataset[ALL_DATASETS]
    progress.say(str({name: metrics.files for name, metrics in by_dataset.items()}))

    tasks = [(spec, *fit, seed) for seed, fit in enumerate(cross_validation.fits[recipe.name])]
    spliced_outcomes = list(progress.run_tasks("Splicing", evaluate_spliced_video, tasks))

    leave_one_out = evaluate(directories, [recipe], "folders", cache=cache, progress=progress)
    held_out = leave_one_out.summary.configurations[recipe.name].splits

    clips = load_clips(directories, progress)
    samples = prepare_samples(clips, recipe.required_channels, recipe.copies, cache, progress)
    rates = [metrics.files.to_error_rates(name, METHOD) for name, metrics in by_dataset.items()]
    fitted = replace(fit_model(samples, recipe, progress), error_rates=tuple(rates))

    template = (SCRIPTS_DIRECTORY / f"{spec.name}_card.md").read_text()
    card = template.format(
        remarks="\n".join(f"- {remark}" for remark in fitted.remarks),
        method=METHOD,
        cross_validation_rows=format_markdown_rows(by_dataset),
        held_out_rows=format_markdown_rows(held_out),
        mean_auc=compute_mean(metrics.files.auc for metrics in held_out.values()),
        spliced_minutes=sum(outcome.duration for outcome in spliced_outcomes) / 60,
        spliced_format=f"{WIDTH}x{HEIGHT} and {FPS} frames/s",
        second_rates=compute_metrics(spliced_outcomes).seconds,
    )
    manifest, files = fitted.serialize("violence", spec.description)
    manifest = msgspec.structs.replace(manifest, name=spec.name)
    shutil.rmtree(output, ignore_errors=True)
    save_model(output, manifest, {**files, "README.md": card.encode()})
    return card


def main(spec: BundledModelSpec = SEMANTIC_SPEC) -> None:
    parser = argparse.ArgumentParser(description=f"Train and evaluate the model {spec.name}.")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    with open_progress_display() as display:
        output = SCRIPTS_DIRECTORY.parent / "models" / spec.name
        progress = Progress(display.update, display.print_message)
        print(build_model(spec, arguments.corpus, output, arguments.cache, progress))


if __name__ == "__main__":
    main()
