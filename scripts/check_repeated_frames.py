#!/usr/bin/env python3
"""Measures how well low-rate video with repeated frames is told from ordinary and static video.

Usage: check_repeated_frames.py CORPUS [CLIPS_PER_CLASS]
"""

import io
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from sensiscan.analysis.extraction import FeatureExtractor
from sensiscan.media.encoder import write_video
from sensiscan.media.video_reader import DecodeRequirements, VideoReader

FPS, SECONDS, SIZE = 25, 4, (192, 144)
MIN_UNJUDGED_FRACTION = 0.5


def measure_unjudged_fraction(file):
    extractor = FeatureExtractor(file, "clip.mp4", [], force_motion=True)
    list(extractor)
    coverage = extractor.track_coverage[0]
    return 1 - np.diff(coverage.motion_spans).sum() / coverage.duration


def encode_repeated(frames, rate, noise):
    """Repeat frames of the looped clip, so that `rate` per second remain. 0 keeps one."""
    indexes = [int(i * rate // FPS * FPS / rate) if rate else 0 for i in range(FPS * SECONDS)]
    noisy = (frames[index % len(frames)] + noise[i % len(noise)] for i, index in enumerate(indexes))
    file = io.BytesIO()
    pixels = (frame.clip(0, 255).astype(np.uint8) for frame in noisy)
    write_video(file, pixels, fps=FPS, crf=30, options={"g": "30"})
    return file


def main(corpus, clip_count="4"):
    noise = np.random.default_rng(0).normal(0, 3, (7, *SIZE[::-1])).astype(np.int16)
    unjudged, totals = Counter(), Counter()
    for directory in sorted(Path(corpus).glob("*/*tive")):
        paths = sorted(directory.iterdir())
        for path in random.Random(0).sample(paths, min(len(paths), int(clip_count))):
            file = io.BytesIO(path.read_bytes())
            files = {"unchanged": file}
            if directory.name == "positive":
                with VideoReader(file, path.name, DecodeRequirements(motion=True)) as reader:
                    frames = [frame.to_grey(*SIZE) for frame in reader]
                names = {"static": 0, "1 frame/s": 1, "2 frames/s": 2}
                files |= {name: encode_repeated(frames, r, noise) for name, r in names.items()}
            for name, variant in files.items():
                fraction = measure_unjudged_fraction(variant)
                is_unjudged = fraction >= MIN_UNJUDGED_FRACTION
                unjudged[name] += is_unjudged
                totals[name] += 1
                if abs(fraction - ("frame" in name)) > 0.01:
                    print(f"{path.name}, {name}: {fraction:.0%} unjudged")
    for name, total in totals.items():
        print(f"{name}: {unjudged[name]} of {total} count as low-rate video")


if __name__ == "__main__":
    main(*sys.argv[1:])
