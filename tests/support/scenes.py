"""Synthetic single-colour scenes that any image encoder can distinguish."""

import cv2
import numpy as np

RED, GREEN, BLUE = (220, 30, 30), (30, 180, 30), (30, 30, 220)
FRAME_RATE = 5


def draw_scene(colour, x_offset=0, width=160, height=120):
    """Draw a disc on a white background."""
    frame = np.full((height, width, 3), 255, np.uint8)
    centre = width // 2 + x_offset, height // 2
    return cv2.circle(frame, centre, height // 3, colour, -1, cv2.LINE_AA)


def draw_scene_sequence(*scenes):
    """Return frames at FRAME_RATE of an oscillating disc, for each (colour, seconds)."""
    return [
        draw_scene(colour, round(20 * np.sin(k / 3)))
        for colour, seconds in scenes
        for k in range(seconds * FRAME_RATE)
    ]
