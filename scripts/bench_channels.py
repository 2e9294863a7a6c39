"""Measure each channel's speed on one core, from decoded input to Fisher vectors.

python scripts/bench_channels.py CORPUS [CHANNELS]
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from sensiscan.channels.registry import CHANNEL_NAMES, AnyDescriptorSettings
from sensiscan.kernels.fisher import Codebook
from sensiscan.media.video_reader import AudioBlock, DecodeRequirements, VideoReader
from sensiscan.models.snippet.encoder import SnippetEncoder
from sensiscan.timeline.snippets import SnippetLayout
from sensiscan.training.codebook import fit_mixture
from sensiscan.training.recipe import Recipe

CLIP_COUNT = 8


def build_codebooks(settings: AnyDescriptorSettings) -> list[Codebook]:
    """Build random codebooks of the real sizes. Their values do not affect the run time."""
    rng, codebooks = np.random.default_rng(0), []
    for group in settings.column_groups:
        basis = np.eye(group.width, group.pca_dimensions, dtype=np.float32)
        points = rng.normal(size=(2000, group.pca_dimensions)).astype(np.float32)
        codebooks.append(
            Codebook(basis[:, 0], basis, fit_mixture(points, group.gaussian_count, rng))
        )
    return codebooks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    default_names = [name for name in CHANNEL_NAMES if name != "semantic"]
    parser.add_argument("channels", nargs="?", default=",".join(default_names))
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)

    clips = []
    for path in sorted(arguments.corpus.glob("everyday/*/*.mp4")):
        with (
            path.open("rb") as file,
            VideoReader(file, path.name, DecodeRequirements(motion=True, audio=True)) as reader,
        ):
            items = list(reader)
        if any(isinstance(item, AudioBlock) for item in items):
            clips.append((items, reader.coverage.analysed_seconds))
        if len(clips) == CLIP_COUNT:
            break

    for settings in Recipe(channels=arguments.channels).required_channels:
        codebooks, start = build_codebooks(settings), time.process_time()
        for items, duration in clips:
            channel = settings.create_channel()
            encoder = SnippetEncoder(codebooks, SnippetLayout(), settings.min_descriptor_count)
            for item in items:
                if isinstance(item, AudioBlock) == settings.is_audio:
                    for features in channel.feed(item):
                        list(encoder.add_features(features))
            for features in channel.finish():
                list(encoder.add_features(features))
            list(encoder.finish(duration))
        speed = sum(duration for _, duration in clips) / (time.process_time() - start)
        print(f"{settings.name:8}{speed:6.0f} times real time")


if __name__ == "__main__":
    main()
