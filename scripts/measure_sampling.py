"""Measures what sampling in bursts and the triage pass miss, compared with --exact.

python scripts/measure_sampling.py {gate,recall,triage} CORPUS [--model M] [--count N] [--height H]

gate: for each value of `burst_gate`, the flagged clips that it keeps and the calm bursts that it
escalates. recall: fights and 3 s of a face, spliced into long videos with a key frame each second.
triage: one fight in each video of 45 s. The bundled model was trained on these clips, so the
figures compare the passes and are not its accuracy. Videos are cached in --directory.
"""

import argparse
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from footage import write_with_ffmpeg
from measure_nudity import build_face_model
from threadpoolctl import threadpool_limits

from sensiscan.analysis.burst_gate import score_burst
from sensiscan.analysis.video import analyse_video
from sensiscan.media.burst_sampling import BURST_SECONDS
from sensiscan.media.video_reader import DecodedFrame, DecodeRequirements, VideoReader
from sensiscan.models.base import Model
from sensiscan.models.loader import load_model
from sensiscan.types import Timeline

FIGHT_SETS = ("hockey", "crowd", "street", "surveillance", "cctv")
GATES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
FPS, MAX_FIGHT_SECONDS, FACE_SECONDS, EVENTS_PER_VIDEO, TRIAGE_SECONDS = 30, 5, 3, 6, 45
ENCODINGS = {
    "key frames 1 s apart, CBR": "-g 30 -bf 0 -b:v {rate} -maxrate {rate} -bufsize {rate}",
    "key frames 8 s apart": "-g 240 -crf 23",
}
BITS_PER_PIXEL = 0.2


class Shot(NamedTuple):
    path: Path
    seconds: float
    label: str = ""


def score_video(path: Path, models: Sequence[Model], **options: bool) -> list[Timeline]:
    with path.open("rb") as file:
        analysis = analyse_video(file, path.name, models, **options)
    return [analysis.timelines[model.info.sha256] for model in models]


def create_shot(path: Path, max_seconds: float, label: str = "") -> Shot:
    with av.open(str(path)) as container:
        seconds = min(max_seconds, container.duration / av.time_base - 2 / FPS)
    return Shot(path, math.floor(seconds * FPS) / FPS, label)


def shuffle_clips(corpus: Path, name: str, label: str) -> list[Path]:
    paths = sorted((corpus / name / label).rglob("*.mp4"))
    return random.Random(0).sample(paths, len(paths))


def splice_shots(path: Path, shots: Sequence[Shot], height: int, encoding: str) -> Path:
    if path.exists():
        return path
    width = math.ceil(height * 16 / 9 / 2) * 2
    graph = "".join(
        f"[{n}:v]fps={FPS},tpad=stop=-1:stop_mode=clone,trim=end_frame={round(shot.seconds * FPS)},"
        f"setpts=N/{FPS}/TB,scale={width}:{height}:flags=bilinear,setsar=1[s{n}];"
        for n, shot in enumerate(shots)
    )
    graph += "".join(f"[s{n}]" for n in range(len(shots))) + f"concat={len(shots)}"
    options = encoding.format(rate=round(BITS_PER_PIXEL * width * height * FPS)).split()
    inputs = [argument for shot in shots for argument in ("-threads", 1, "-i", shot.path)]
    codec = ["-c:v", "libx264", "-preset", "superfast", "-sc_threshold", 0, "-threads", 1]
    return write_with_ffmpeg(path, *inputs, "-filter_complex", graph, "-r", FPS, *codec, *options)


def score_bursts(path: Path, model: Model, rng: random.Random) -> list[float]:
    """Score one burst a second, from a random offset on. An unscored burst counts as 1."""
    requirements = DecodeRequirements(motion=True)
    with path.open("rb") as file, VideoReader(file, path.name, requirements) as reader:
        frames = [f for f in reader if isinstance(f, DecodedFrame) and f.time < MAX_FIGHT_SECONDS]
    times, scores = np.array([frame.time for frame in frames]), []
    for start in np.searchsorted(times, np.arange(rng.random() * 0.7, times[-1] - 0.3)):
        stop = np.searchsorted(times, times[start] + BURST_SECONDS) + 1
        score = score_burst(model.detector, frames[start:stop])
        scores.append(1.0 if score is None else score)
    return scores


def measure_gate(corpus: Path, model: Model, count: int) -> None:
    rng, peaks = random.Random(0), []
    for name in FIGHT_SETS:
        for path in shuffle_clips(corpus, name, "positive")[:count]:
            score = score_video(path, [model])[0].score or 0.0
            peaks.append((score, max(score_bursts(path, model, rng), default=1.0)))
    calm_paths = shuffle_clips(corpus, "everyday", "negative")[:count]
    calm = np.array([score for path in calm_paths for score in score_bursts(path, model, rng)])
    for gate in GATES:
        kept = [
            [peak >= gate for score, peak in peaks if score >= limit]
            for limit in (model.info.threshold, model.info.clearing_limit)
        ]
        print(
            f"gate {gate}: keeps {sum(kept[0])} of {len(kept[0])} flagged fights and "
            f"{sum(kept[1])} of {len(kept[1])} that are not cleared; "
            f"escalates {(calm >= gate).mean():.0%} of everyday bursts"
        )


def iter_everyday_clips(corpus: Path, faces: Model, *, with_face: bool) -> Iterator[Path]:
    for path in shuffle_clips(corpus, "everyday", "negative"):
        seconds = score_video(path, [faces])[0].seconds
        has_face = (seconds[:FACE_SECONDS] >= faces.info.threshold).all()
        if len(seconds) > MAX_FIGHT_SECONDS and (has_face if with_face else seconds.max() < 0.25):
            yield path


def is_found(timeline: Timeline, threshold: float, start: float, end: float) -> bool:
    return bool((timeline.seconds[int(start) : math.ceil(end)] >= threshold).any())


def measure_recall(corpus: Path, model: Model, count: int, height: int, directory: Path) -> None:
    rng, faces = random.Random(0), build_face_model(load_model("nudity"), directory)
    calm_paths = list(islice(iter_everyday_clips(corpus, faces, with_face=False), 20))
    face_paths = islice(iter_everyday_clips(corpus, faces, with_face=True), count)
    events = [create_shot(path, FACE_SECONDS, "faces") for path in face_paths]
    for name in FIGHT_SETS:
        paths = shuffle_clips(corpus, name, "positive")[:count]
        events += [create_shot(path, MAX_FIGHT_SECONDS, name) for path in paths]
    rng.shuffle(events)
    outcomes: dict[str, Counter[tuple[bool, ...]]] = defaultdict(Counter)
    cpu_seconds, max_gap = np.zeros(2), 0.0
    for first in range(0, len(events), EVENTS_PER_VIDEO):
        shots = [create_shot(rng.choice(calm_paths), rng.uniform(3, 5))]
        for event in events[first : first + EVENTS_PER_VIDEO]:
            shots += [event, create_shot(rng.choice(calm_paths), rng.uniform(3, 5))]
        path = directory / f"recall-{count}-{height}-{first}.mp4"
        splice_shots(path, shots, height, next(iter(ENCODINGS.values())))
        passes = []
        for index, exact in enumerate((True, False)):
            cpu_seconds[index] -= time.process_time()
            passes.append(score_video(path, [model, faces], exact=exact))
            cpu_seconds[index] += time.process_time()
        max_gap, start = max(max_gap, passes[1][0].max_gap_seconds or 0.0), 0.0
        for shot in shots:
            index, margin = int(shot.label == "faces"), 0 if shot.label else 1.2
            span = start + margin, start + shot.seconds - margin
            found = (
                is_found(each[index], (model, faces)[index].info.threshold, *span)
                for each in passes
            )
            outcomes[shot.label or "calm shots"][tuple(found)] += 1
            if not index:
                limit = model.info.clearing_limit
                kept = (is_found(each[0], limit, *span) for each in passes)
                outcomes[f"{'fights' if shot.label else 'calm shots'}, lower threshold"][
                    tuple(kept)
                ] += 1
            start += shot.seconds
    for label, counts in sorted(outcomes.items()):
        both, lost, gained = counts[True, True], counts[True, False], counts[False, True]
        print(
            f"{label}: of {counts.total()}, --exact flags {both + lost} and the default "
            f"{both + gained} ({lost} lost, {gained} gained)"
        )
    print(f"longest gap {max_gap} s; CPU {cpu_seconds[1] / cpu_seconds[0]:.0%} of --exact's")


def measure_triage(corpus: Path, model: Model, count: int, height: int, directory: Path) -> None:
    rng = random.Random(0)
    calm = (create_shot(path, 10) for path in shuffle_clips(corpus, "everyday", "negative")[:60])
    calm_shots = [shot for shot in calm if shot.seconds > MAX_FIGHT_SECONDS]
    fights = [
        shot
        for name in ("street", "crowd", "cctv")
        for path in shuffle_clips(corpus, name, "positive")[:count]
        if (shot := create_shot(path, MAX_FIGHT_SECONDS)).seconds > MAX_FIGHT_SECONDS - 1.2
    ]
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for number, fight in enumerate(rng.sample(fights, min(count, len(fights)))):
        shots: list[Shot] = []
        while sum(shot.seconds for shot in shots) < TRIAGE_SECONDS - MAX_FIGHT_SECONDS:
            shots.append(create_shot(rng.choice(calm_shots).path, rng.uniform(6, 10)))
        index = rng.randrange(len(shots) + 1)
        start = sum(shot.seconds for shot in shots[:index])
        shots.insert(index, fight)
        for kind, (title, encoding) in enumerate(ENCODINGS.items()):
            path = directory / f"triage-{count}-{height}-{number}-{kind}.mp4"
            splice_shots(path, shots, height, encoding)
            event = model.info.threshold, start, start + fight.seconds
            if is_found(score_video(path, [model])[0], *event):
                timeline = score_video(path, [model], triage=True)[0]
                outcomes[title].append(is_found(timeline, *event))
    for title, found in outcomes.items():
        print(f"{title}: triage flags {sum(found)} of the {len(found)} fights that a scan finds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["gate", "recall", "triage"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="violence")
    parser.add_argument("--gate", type=float, help="overrides the model's burst_gate")
    parser.add_argument("--count", type=int, default=30, help="clips of each kind")
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--directory", type=Path)
    options = parser.parse_args()
    model = load_model(options.model)
    model = replace(model, burst_gate=options.gate or model.burst_gate)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        directory = options.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        if options.part == "gate":
            measure_gate(options.corpus, model, options.count)
        else:
            measure = measure_recall if options.part == "recall" else measure_triage
            measure(options.corpus, model, options.count, options.height, directory)


if __name__ == "__main__":
    main()
