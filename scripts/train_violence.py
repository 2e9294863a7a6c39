"""Trains the bundled violence model, measures it on held-out clips, and writes its model card.

python scripts/train_violence.py CORPUS WORK_DIRECTORY

It needs timm and onnx, and no GPU. A stage whose result is in WORK_DIRECTORY is not repeated.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import joblib
from violence.calibration import HeldOutScores, calibrate_fusion
from violence.card import measure_card
from violence.heads import extract_features, fit_heads
from violence.network import export_network
from violence.svm import train_svm
from violence.videos import prepare_videos

from sensiscan.cli.progress import open_progress_display
from sensiscan.models.loader import save_model
from sensiscan.models.snippet.action import NETWORK_FILENAME
from sensiscan.models.snippet.detector import ScoreFusion, SnippetDetector
from sensiscan.models.snippet.manifest import serialize_detector
from sensiscan.training.progress import Progress

SCRIPTS_DIRECTORY = Path(__file__).resolve().parent
# No audio channel: in this corpus, the presence of audio correlates with the label.
REGION_CHANNELS = "rflow+rtrof"
# Only the baseline in the card uses these. Fusing them in gave no more recall.
WHOLE_FRAME_CHANNELS = "flow+hog+trof:rate=12.5:octaves=1:block=12:points=250"
BURST_GATE = 0.05  # Check it with `measure_sampling.py gate` and `recall`.
T = TypeVar("T")


def build_model(corpus: Path, work_directory: Path, output: Path, progress: Progress) -> str:
    """Replace the directory `output` with the new model, and return its model card."""

    def run_stage(name: str, compute: Callable[[], T]) -> T:
        if not (path := work_directory / f"{name}.joblib").exists():
            joblib.dump(compute(), path)
        return joblib.load(path)

    def train_heads():
        network = export_network()
        tasks = [(video.clip, network) for video in videos]
        windows = progress.run_tasks(
            "Running the network", extract_features, tasks, use_threads=True
        )
        return fit_heads(videos, list(windows))

    work_directory.mkdir(exist_ok=True)
    videos = run_stage("videos", lambda: prepare_videos(corpus, work_directory, progress))
    clips = [video for video in videos if not video.is_copy]
    region_svm, *region_scores = run_stage(
        "svm", lambda: train_svm(videos, REGION_CHANNELS, work_directory, progress)
    )
    _, *whole_scores = run_stage(
        "whole", lambda: train_svm(clips, WHOLE_FRAME_CHANNELS, work_directory, progress)
    )
    heads, *head_scores = run_stage("heads", train_heads)
    # Only the clips are measured, and they precede their copies.
    out_of_fold, left_out = (
        HeldOutScores(scores[: len(clips)], windows[: len(clips)])
        for scores, windows in zip(region_scores, head_scores, strict=True)
    )
    baseline = HeldOutScores(whole_scores[0], out_of_fold.windows)
    spec, threshold, lower = calibrate_fusion(clips, out_of_fold)
    fields, error_rates = measure_card(
        clips, out_of_fold, left_out, baseline, spec, (threshold, lower)
    )
    card = (SCRIPTS_DIRECTORY / "violence_card.md").read_text().format(**fields)
    manifest, files = serialize_detector(
        SnippetDetector([region_svm], ScoreFusion()),
        name="violence",
        concept="violence",
        description="Fights and crowd violence, from motion and shapes.",
        threshold=threshold,
        lower_threshold=lower,
        burst_gate=BURST_GATE,
        error_rates=error_rates,
        network=spec,
    )
    files |= {NETWORK_FILENAME: export_network(heads), "README.md": card.encode()}
    shutil.rmtree(output, ignore_errors=True)
    save_model(output, manifest, files)
    return card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work_directory", type=Path)
    arguments = parser.parse_args()
    with open_progress_display() as display:
        output = SCRIPTS_DIRECTORY.parent / "models" / "violence"
        progress = Progress(display.update, display.print_message)
        print(build_model(arguments.corpus, arguments.work_directory, output, progress))


if __name__ == "__main__":
    main()
