"""Measures how many of a model's flags survive each presentation, and its CPU time on 720p.

python scripts/measure_violence.py CORPUS [--model MODEL] [--clips N]

N fights are taken from each data set. A bundled model was trained on them, as plain clips.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import av
import cv2
from splicing import splice_clips
from violence.variants import PRESENTATIONS, write_variant
from violence.videos import FIGHT_DATASETS

from sensiscan.analysis.video import analyse_video
from sensiscan.models.base import Model
from sensiscan.models.loader import load_model
from sensiscan.training.dataset import Clip
from sensiscan.training.evaluation.summary import ClipOutcome


def score_clip(clip: Clip, model: Model) -> ClipOutcome:
    with clip.open() as file:
        analysis = analyse_video(file, clip.path.name, [model])
    timeline = analysis.timelines[model.info.sha256]
    return ClipOutcome(clip, "", analysis.coverage.duration, timeline, model.info.threshold)


def measure_cpu_ratio(clip: Clip, model: Model) -> float:
    """Return the CPU time of the analysis, as a multiple of that of decoding every frame."""
    start = time.process_time()
    with av.open(str(clip.path)) as container:
        container.streams.video[0].thread_count = 1
        for _ in container.decode(video=0):
            pass
    decoded = time.process_time()
    score_clip(clip, model)
    return (time.process_time() - decoded) / (decoded - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="violence")
    parser.add_argument("--clips", type=int, default=20)
    arguments, rng = parser.parse_args(), random.Random(0)
    cv2.setNumThreads(1)
    model, clips = load_model(arguments.model), []
    for dataset in FIGHT_DATASETS:
        paths = rng.sample(
            sorted((arguments.corpus / dataset / "positive").iterdir()), arguments.clips
        )
        clips += [Clip(path, dataset, path.name, ((0, float("inf")),), path.name) for path in paths]
    flagged = [clip for clip in clips if score_clip(clip, model).flagged]
    print(f"plain: {len(flagged)} of {len(clips)} flagged", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        spliced = splice_clips(clips, Path(directory, "spliced.mp4"), 1, 0, use_colour=True)
        print(f"720p: {measure_cpu_ratio(spliced, model):.2f} times bare decoding", flush=True)
        for name in PRESENTATIONS:
            variants = (write_variant(clip, name, Path(directory)) for clip in flagged)
            kept_count = sum(score_clip(variant, model).flagged for variant in variants)
            print(f"{name}: {kept_count} of {len(flagged)} still flagged", flush=True)


if __name__ == "__main__":
    main()
