"""A tiny model that flags any motion, and synthetic frames for it."""

from pathlib import Path

import numpy as np

from sensiscan.channels.trof import TrofSettings
from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.models.loader import save_model
from sensiscan.models.snippet.detector import (
    ClassifierInput,
    ScoreFusion,
    SnippetClassifier,
    SnippetDetector,
)
from sensiscan.models.snippet.manifest import serialize_detector
from sensiscan.timeline.snippets import SnippetLayout

FPS = 25


def write_motion_model(output_directory, concept="motion"):
    """Write a model with which a snippet with TRoF points scores 0.95, and any other 0."""
    mixture = DiagonalMixture(*(np.ones(shape, np.float32) for shape in [1, (1, 2), (1, 2)]))
    codebook = Codebook(np.zeros(192, np.float32), np.eye(192, 2, dtype=np.float32), mixture)
    channel = TrofSettings(pixels=10_000, octaves=1, floor=25.0)
    classifier = SnippetClassifier(
        [ClassifierInput(channel, [codebook], np.zeros(5, np.float32))],
        SnippetLayout(1.0, 1.0),
        3.0,
    )
    output_directory = Path(output_directory)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    save_model(
        output_directory,
        *serialize_detector(
            SnippetDetector([classifier], ScoreFusion()), name=concept, concept=concept
        ),
    )
    return output_directory


def make_moving_frames(seconds, width=128, height=96, *, seed=0, hertz=1.5):
    """Return grey frames of bright discs that oscillate."""
    rng = np.random.default_rng(seed)
    centres, phases = rng.uniform(0.25, 0.75, (8, 2)), rng.uniform(0, 7, (8, 2))
    y, x = np.ogrid[:height, :width]
    frames = []
    for index in range(round(seconds * FPS)):
        frame = np.full((height, width), 60, np.uint8)
        offsets = 0.08 * np.sin(2 * np.pi * hertz * index / FPS + phases)
        for centre_x, centre_y in (centres + offsets) * (width, height):
            frame[(x - centre_x) ** 2 + (y - centre_y) ** 2 < (height / 18) ** 2] = 230
        frames.append(frame)
    return frames


def make_static_frames(seconds, width=128, height=96, *, seed=0):
    return make_moving_frames(1 / FPS, width, height, seed=seed) * round(seconds * FPS)
