"""Synthetic footage with enough detail for perceptual hashes."""

import cv2
import numpy as np

WIDTH, HEIGHT = 192, 128


def draw_texture(seed, width=WIDTH, height=HEIGHT):
    rng = np.random.default_rng(seed)
    layers = (
        cv2.resize(rng.normal(size=(height // n, width // n)), (width, height)) for n in (8, 24)
    )
    return (128 + 40 * sum(layers)).clip(0, 255).astype(np.uint8)


def film_scene(seed, seconds=4, *, background=None):
    """Return 25 frames/s of moving discs. With the seed of a `background`, the camera is fixed."""
    rng = np.random.default_rng(seed)
    scene = draw_texture(seed if background is None else background, 2 * WIDTH, 2 * HEIGHT)
    speeds, phases = rng.uniform(0.3, 1.3, (4, 2)), rng.uniform(0, 7, (4, 2))
    frames = []
    for time in np.arange(25 * seconds) / 25:
        positions = (0.5 + 0.4 * np.sin(speeds * time + phases)) * (WIDTH, HEIGHT)
        (left, top), *centres = positions.astype(int).tolist()
        left, top = (left, top) if background is None else (0, 0)
        frame = scene[top : top + HEIGHT, left : left + WIDTH].copy()
        for centre in centres:
            cv2.circle(frame, centre, 6, 20, -1)
        frames.append(frame)
    return frames


def add_border(frame):
    return cv2.copyMakeBorder(frame, 22, 22, 10, 10, cv2.BORDER_CONSTANT, value=255)


def add_logo(frame):
    return cv2.rectangle(frame.copy(), (150, 5), (186, 22), 255, -1)


ALTERATIONS = {
    "small": lambda frame: cv2.resize(frame, (120, 80), interpolation=cv2.INTER_AREA),
    "mirror": lambda frame: np.ascontiguousarray(frame[:, ::-1]),
    "rotation": lambda frame: np.ascontiguousarray(np.rot90(frame)),
    "border": add_border,
    "logo": add_logo,
}
