"""Measures the nudity model on harmless video, with faces as a proxy for the explicit classes.

python scripts/measure_nudity.py --corpus CORPUS --footage DIRECTORY [--clips N] [--half tuning]

The everyday clips are split in two by group. The rule and its threshold were chosen on the tuning
half; the other is reported. Every frame's score is cached in DIRECTORY.
"""

from __future__ import annotations

import argparse
import csv
import json
import random
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from baseline import load_detector
from footage import make_phone_footage, make_web_footage
from numpy.typing import NDArray

from sensiscan.analysis.video import analyse_video
from sensiscan.channels.frames import FIRST_CLASS_COLUMN, SCORE_COLUMN, NetworkScorer
from sensiscan.inference import nudenet
from sensiscan.kernels import keyframe_selection
from sensiscan.media.encoder import write_video
from sensiscan.models.base import Model
from sensiscan.models.loader import list_bundled_models, load_model
from sensiscan.timeline.segments import find_segments
from sensiscan.types import Segment

PixelArray = NDArray[np.uint8]
Span = tuple[float, float]

HIT_THRESHOLD = 0.5
MIN_APPEARANCE_SECONDS = 3.0
DROPOUT_SECONDS = {"unbroken": 0.0, "with dropouts up to 0.5 s": 0.5}
FPS = 25
SPLICED_SECONDS = 24
KEY_FRAME_SECONDS = (1, 8)


@dataclass(frozen=True)
class GroundTruth:
    """The face score of every frame of a video."""

    path: Path
    times: NDArray[np.float64]
    scores: NDArray[np.float64]

    def find_appearances(self, dropout: float) -> list[Span]:
        interval = float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0.0
        hits = self.times[self.scores >= HIT_THRESHOLD]
        runs = np.split(hits, np.flatnonzero(np.diff(hits) > dropout + 1.5 * interval) + 1)
        spans = [(run[0], run[-1] + interval) for run in runs if len(run)]
        return [(start, end) for start, end in spans if end - start >= MIN_APPEARANCE_SECONDS]


def list_split(everyday: Path, split: str) -> list[Path]:
    with (everyday / "groups.csv").open() as table:
        rows = list(csv.DictReader(table))
    parity = split == "reported"
    return [
        everyday / row["file"] for row in rows if zlib.crc32(row["group"].encode()) % 2 == parity
    ]


def decode_frames(path: Path) -> Iterator[av.VideoFrame]:
    with av.open(str(path)) as container:
        yield from container.decode(video=0)


def resize_frame(frame: av.VideoFrame, scorer: NetworkScorer) -> PixelArray:
    width, height = scorer.network.get_input_size(frame.width, frame.height)
    return frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")


def compute_ground_truth(path: Path, scorer: NetworkScorer, cache_directory: Path) -> GroundTruth:
    cache_path = cache_directory / f"{path.stem}-{zlib.crc32(path.read_bytes()):08x}.npy"
    if not cache_path.exists():
        rows = [
            (f.time, scorer.score_frames([resize_frame(f, scorer)])[0, SCORE_COLUMN])
            for f in decode_frames(path)
        ]
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, np.array(rows))
    times, scores = np.load(cache_path).T
    return GroundTruth(path, times - times[0], scores)


def build_face_model(nudity: Model, directory: Path) -> Model:
    """Return the bundled model with faces as its positive classes."""
    changes = {"name": "faces", "concept": "faces", "positive": ["FACE_FEMALE", "FACE_MALE"]}
    path = directory / "faces.json"
    path.write_text(json.dumps(json.loads(nudity.info.manifest) | changes))
    return load_model(path)


def scan_segments(path: Path, model: Model, *, triage: bool = False) -> list[Segment]:
    with path.open("rb") as file:
        analysis = analyse_video(file, path.name, [model], triage=triage)
    timeline = analysis.timelines[model.info.sha256]
    return find_segments(timeline, model.info.threshold, analysis.coverage.duration)


def overlaps_span(segments: Sequence[Segment], span: Span) -> bool:
    return any(segment.start < span[1] and span[0] < segment.end for segment in segments)


def print_rate(title: str, outcomes: Sequence[bool], target: str = "") -> None:
    rate = f"{np.mean(outcomes):.1%}" if len(outcomes) else "-"
    print(f"{title:72}{sum(outcomes):5} of {len(outcomes):<5}{rate:>7}  {target}", flush=True)


def measure_false_positives(clips: Sequence[GroundTruth], nudity: Model) -> None:
    counts = [len(scan_segments(clip.path, nudity)) for clip in clips]
    hours = sum(clip.times[-1] for clip in clips) / 3600
    print_rate("everyday clips flagged for nudity", [count > 0 for count in counts], "at most 1.5%")
    print(
        f"false segments: {sum(counts)} in {hours * 60:.1f} min, {sum(counts) / hours:.1f} an hour"
    )


def measure_recall(name: str, videos: Sequence[GroundTruth], faces: Model) -> None:
    segments = [scan_segments(video.path, faces) for video in videos]
    for kind, dropout in DROPOUT_SECONDS.items():
        outcomes = [
            overlaps_span(results, span)
            for video, results in zip(videos, segments, strict=True)
            for span in video.find_appearances(dropout)
        ]
        print_rate(f"appearances found, {name}, {kind}", outcomes, "at least 95%")


def measure_agreement(clips: Sequence[GroundTruth], scorer: NetworkScorer) -> None:
    """Measure how many classes that one implementation scores at 0.5 the other reports."""
    frames = [frame for clip in clips for frame in islice(decode_frames(clip.path), 0, 200, 50)]
    actual = np.vstack(
        [
            scorer.score_frames([resize_frame(frame, scorer)])[:, FIRST_CLASS_COLUMN:]
            for frame in frames
        ]
    )
    for layout in ("rgb24", "bgr24"):
        expected = np.zeros_like(actual)
        for row, frame in zip(expected, frames, strict=True):
            for detection in load_detector().detect(frame.to_ndarray(format=layout)):
                index = nudenet.CLASSES.index(detection["class"])
                row[index] = max(row[index], detection["score"])
        source = f"NudeNet, fed {layout[:3].upper()},"
        print_rate(
            f"classes that {source} finds and we report", actual[expected >= HIT_THRESHOLD] >= 0.25
        )
        print_rate(
            f"classes that we find and {source} reports", expected[actual >= HIT_THRESHOLD] >= 0.25
        )


def measure_key_frame_selection(clips: Sequence[GroundTruth]) -> None:
    ratios = []
    for clip in clips:
        size = {
            "width": keyframe_selection.THUMBNAIL_SIZE,
            "height": keyframe_selection.THUMBNAIL_SIZE,
        }
        greys = [
            f.to_ndarray(format="gray", **size) for f in islice(decode_frames(clip.path), 0, 256, 2)
        ]
        if len(greys) > 10 and (gains := keyframe_selection.compute_distances(greys)).any():
            rng = np.random.default_rng(0)
            choices = [
                keyframe_selection.select_by_evolution(gains, 10, rng),
                keyframe_selection.select_randomly(clip.times[:256:2], 10, rng),
            ]
            best = keyframe_selection.compute_fitness(
                gains, keyframe_selection.select_optimal(gains, 10)
            )
            ratios.append(keyframe_selection.compute_fitness(gains, np.array(choices)) / best)
    evolution, random_ratio = np.mean(ratios, axis=0)
    print(f"key-frame distance / optimum: evolution {evolution:.0%}, random {random_ratio:.0%}")


def read_excerpt(
    path: Path, size: tuple[int, int], start: float = 0.0, seconds: float = np.inf
) -> list[PixelArray]:
    """Return frames resampled to `FPS`."""
    frames: list[PixelArray] = []
    for frame in decode_frames(path):
        while len(frames) / FPS <= frame.time - start and len(frames) < seconds * FPS:
            frames.append(frame.reformat(*size, "rgb24", interpolation="AREA").to_ndarray())
    return frames


def measure_spliced_events(
    kind: str,
    events: Sequence[tuple[Path, float, float]],
    negative_paths: Sequence[Path],
    model: Model,
) -> None:
    """Splice each event (clip, start, seconds) into negative video, and run both passes on it."""
    rng = random.Random(0)
    outcomes: dict[int, list[tuple[bool, bool, bool]]] = {step: [] for step in KEY_FRAME_SECONDS}
    for clip, start, seconds in events:
        first = next(decode_frames(clip))
        size = first.width, first.height
        frames: list[PixelArray] = []
        while len(frames) < SPLICED_SECONDS * FPS:
            frames += read_excerpt(rng.choice(negative_paths), size)
        event = read_excerpt(clip, size, start, seconds)
        insert_index = rng.randrange(SPLICED_SECONDS * FPS)
        frames[insert_index:insert_index] = event
        for step, results in outcomes.items():
            with tempfile.TemporaryDirectory() as temporary_directory:
                path = Path(temporary_directory, "spliced.mp4")
                encoder_options = {"g": str(step * FPS), "sc_threshold": "0", "preset": "superfast"}
                write_video(path, frames, fps=FPS, crf=20, options=encoder_options)
                full_segments = scan_segments(path, model)
                triage_segments = scan_segments(path, model, triage=True)
            event_span = insert_index / FPS, (insert_index + len(event)) / FPS
            is_found = overlaps_span(full_segments, event_span)
            results.append((is_found, bool(full_segments), bool(triage_segments)))
    for step, results in outcomes.items():
        name = f"{kind}, key frames {step} s apart"
        print_rate(f"{name}: found", [is_found for is_found, _, _ in results])
        print_rate(
            f"{name}: flagged files that triage flags",
            [by_triage for _, by_full, by_triage in results if by_full],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--footage", type=Path, required=True, help="where footage is cached")
    parser.add_argument("--clips", type=int, help="maximum number of everyday clips")
    parser.add_argument(
        "--splices", type=int, default=20, help="long videos for each kind of event"
    )
    parser.add_argument("--half", choices=["reported", "tuning"], default="reported")
    arguments = parser.parse_args()
    corpus, directory, splices = arguments.corpus, arguments.footage, arguments.splices
    cv2.setNumThreads(1)

    nudity = load_model("nudity")
    with tempfile.TemporaryDirectory() as temporary_directory:
        faces = build_face_model(nudity, Path(temporary_directory))
    scorer, cache_directory = faces.detector.channels[0].scorer, directory / "every-frame"
    paths = list_split(corpus / "everyday", arguments.half)[: arguments.clips]
    clips = [compute_ground_truth(path, scorer, cache_directory) for path in paths]

    measure_false_positives(clips, nudity)
    measure_recall("everyday clips", clips, faces)
    for name, make_footage in (
        ("web footage", make_web_footage),
        ("phone footage", make_phone_footage),
    ):
        measure_recall(
            name,
            [compute_ground_truth(make_footage(corpus, directory, 60), scorer, cache_directory)],
            faces,
        )
    measure_agreement(clips, scorer)
    measure_key_frame_selection(clips)

    negative_paths = [clip.path for clip in clips if clip.scores.max() < 0.25]
    appearances = [(clip.path, span) for clip in clips for span in clip.find_appearances(0.5)[:1]]
    events = [(path, start, end - start) for path, (start, end) in appearances[:splices]]
    short_events = [(path, start, MIN_APPEARANCE_SECONDS) for path, start, _ in events]
    measure_spliced_events("3 s of a face", short_events, negative_paths, faces)
    measure_spliced_events("3-12 s of a face", events, negative_paths, faces)
    if "violence" in list_bundled_models():
        # The model was trained on these clips: this compares the passes, and is not its accuracy.
        fights = sorted(corpus.glob("[cs]*/positive/*.mp4"))
        events = [(path, 0.0, np.inf) for path in random.Random(0).sample(fights, splices)]
        measure_spliced_events("a fight", events, negative_paths, load_model("violence"))


if __name__ == "__main__":
    main()
