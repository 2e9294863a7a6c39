"""Finds the plain borders around an image, such as letterbox bars, a frame or a caption bar."""

import numpy as np

from sensiscan.kernels.native import PixelArray

Extent = tuple[float, float]
"""The start and end of the content along one axis, in pixels."""

_MAX_NOISE_LEVELS = 5
_MIN_PLAIN_FRACTION = 0.7
"""Of a border's pixels. The rest may be a logo or a caption."""
_MIN_EDGE_FRACTION = 0.35
"""The content must begin at once along this much of the border's edge."""
_MAX_PLAIN_VARIATION = 0.15
_MAX_DEPTH_FRACTION = 0.42
_MAX_NESTED_BORDERS = 3
_SUBPIXEL_STEPS = 8
_MAX_UNIFORM_DEVIATION, _MIN_EDGE_LEVELS, _MIN_EDGE_RATIO = 1.5, 4.0, 4.0
_LINE_SAMPLES = 128
_RINGING_LINES = 9
"""JPEG's ringing reaches up to one block into a border."""


def find_content_extents(images: PixelArray) -> tuple[Extent, Extent]:
    """Return the vertical and horizontal extent of what lies inside the borders of `images`."""
    pixels = images.astype(np.int16)
    extents = [(0.0, float(side)) for side in images.shape[1:]]
    for _ in range(_MAX_NESTED_BORDERS):
        (top, bottom), (left, right) = bounds = [get_whole_pixels(each) for each in extents]
        inner, previous = pixels[:, top:bottom, left:right], list(extents)
        for axis, lines in enumerate((inner, inner.swapaxes(1, 2))):
            before, after = _measure_border(lines), _measure_border(lines[:, ::-1])
            start, end = extents[axis]
            extents[axis] = (
                bounds[axis][0] + before if before else start,
                bounds[axis][1] - after if after else end,
            )
        if extents == previous:
            break
    return extents[0], extents[1]


def get_whole_pixels(extent: Extent) -> tuple[int, int]:
    return int(np.ceil(extent[0])), int(extent[1])


def _measure_border(lines: np.ndarray) -> float:
    """Return the depth of the border at the start of axis 1. It must end at a straight edge."""
    first_line = np.sort(lines[:, 0], axis=None)
    colour = first_line[len(first_line) // 2]
    if np.count_nonzero(abs(first_line - colour) <= _MAX_NOISE_LEVELS) < _MIN_PLAIN_FRACTION * len(
        first_line
    ):
        return 0.0
    contrast = lines[:, : int(_MAX_DEPTH_FRACTION * lines.shape[1])] - colour
    # The median ignores a title card that fills the frame.
    plain = np.sort((abs(contrast) <= _MAX_NOISE_LEVELS).mean(axis=2), axis=0)[len(lines) // 2]
    is_border = np.cumsum(plain) >= _MIN_PLAIN_FRACTION * np.arange(1, len(plain) + 1)
    is_border &= plain >= _MIN_PLAIN_FRACTION
    drops = np.where(is_border[:-2], plain[:-2] - plain[2:], 0)
    if not len(edges := np.flatnonzero(drops >= _MIN_EDGE_FRACTION)):
        return 0.0
    # The line after the last plain one mixes the border's colour with the content.
    mixed = int(edges[-1]) + 1
    if mixed > 1 and plain[mixed - 2] - plain[mixed - 1] > _MAX_PLAIN_VARIATION:
        mixed -= 1
    is_uncovered = abs(contrast[:, mixed - 1]) <= 2 * _MAX_NOISE_LEVELS  # By a logo.
    partial, whole = (abs(contrast[:, mixed + i])[is_uncovered].sum() for i in (0, 1))
    coverage = partial / max(whole, 1)
    return mixed + 1 - round(min(float(coverage), 1.0) * _SUBPIXEL_STEPS) / _SUBPIXEL_STEPS


def crop_uniform_borders(image: PixelArray) -> PixelArray:
    """Return `image` without the borders that have one colour throughout, to the pixel."""
    for _ in range(_MAX_NESTED_BORDERS):
        shape = image.shape
        for _axis in range(2):
            start, end = _count_uniform_lines(image), _count_uniform_lines(image[::-1])
            image = image[start : len(image) - end].T
        if image.shape == shape:
            break
    return image


def _count_uniform_lines(lines: PixelArray) -> int:
    """Return the number of leading lines of one colour, if a sharp edge follows them."""
    lines = lines[: int(_MAX_DEPTH_FRACTION * len(lines)), :: 1 + lines.shape[1] // _LINE_SAMPLES]
    if len(lines) < _RINGING_LINES:
        return 0
    colour = np.sort(lines[0])[lines.shape[1] // 2].astype(np.float32)
    if abs(lines[0] - colour).mean() > _MAX_UNIFORM_DEVIATION:
        return 0
    deviations = abs(lines - colour).mean(axis=1)
    if not (first := int((deviations > _MAX_UNIFORM_DEVIATION).argmax())):
        return 0
    window = deviations[first - 1 : first + _RINGING_LINES]
    # The edge may lie inside a line, which then counts for the side that covers most of it.
    count = int((window > window[: 2 + np.diff(window).argmax() + 1].max() / 2).argmax())
    before, after = window[max(count - 2, 0)], window[count : count + 2].max()
    is_sharp = after >= max(_MIN_EDGE_LEVELS, _MIN_EDGE_RATIO * before)
    return first - 1 + count if is_sharp else 0
