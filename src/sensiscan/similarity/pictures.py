"""Decides whether two pictures are copies, from their grids."""

import numpy as np

from sensiscan.kernels.native import FloatArray
from sensiscan.similarity.frames import GRID_SIDE

_NOISE_LEVELS, _NOISE_PER_GRADIENT = 2.0, 0.08
_MAX_TEXTURELESS_RESIDUAL = 0.25
"""As a fraction of the grid's contrast. Pages of text differ by little more than noise."""
_LIMIT_PER_MEDIAN, _LIMIT_RANGE = 9, (0.9, 2.0)
"""Where most cells agree closely, the others must too."""
_FIT_COUNT = 3
_MAX_LOGO_CELLS = 36
_LOGO_MARGIN_CELLS, _MAX_LOGO_LENGTH_CELLS, _CAPTION_CELLS = 5, 7, 3
_RIM_FACTORS = np.pad(np.ones((GRID_SIDE - 2,) * 2, np.float32), 1, constant_values=3).ravel()
"""The outermost cells depend on exactly where a border was found."""
_CENTRED = np.linspace(-1, 1, GRID_SIDE, dtype=np.float32)


def _build_logo_regions() -> FloatArray:
    """Return a mask for each corner, and for the caption bands at the top and the bottom."""
    masks = np.zeros((2, GRID_SIDE, GRID_SIDE), np.float32)
    masks[0, :_LOGO_MARGIN_CELLS, :_MAX_LOGO_LENGTH_CELLS] = 1
    masks[1, :_CAPTION_CELLS] = 1
    flipped = [masks[:, ::rows, ::columns] for rows in (1, -1) for columns in (1, -1)]
    return np.unique(np.concatenate(flipped).reshape(-1, GRID_SIDE**2), axis=0)


_OUTSIDE_LOGO_REGIONS = 1 - _build_logo_regions()


def are_same_pictures(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of grids, return whether they agree everywhere but where a logo would be.

    A person who moved in front of a fixed camera makes a few cells differ, and that is enough.
    """
    first, second = first.astype(np.float32), second.astype(np.float32)
    down, across = np.gradient(first, axis=(1, 2))
    # Brightness, contrast, and the shift and scale that the removal of a border leaves.
    terms = [np.ones_like(first), first - first.mean(axis=(1, 2), keepdims=True), down, across]
    terms += [down * _CENTRED[:, None], across * _CENTRED]
    design = np.stack(terms, axis=1).reshape(len(first), len(terms), -1)
    differences = (second - first).reshape(len(first), -1, 1)
    tolerances = _NOISE_LEVELS + _NOISE_PER_GRADIENT * np.hypot(down, across).reshape(
        len(first), -1
    )
    tolerances *= _RIM_FACTORS
    residuals = abs(differences[..., 0] - np.median(differences, axis=1)) / tolerances
    for _ in range(_FIT_COUNT):
        weighted = design / (1 + residuals[:, None] ** 2)
        normal = weighted @ design.swapaxes(1, 2) + np.float32(1e-2) * np.eye(len(terms), dtype="f")
        fit = np.linalg.solve(normal, weighted @ differences)
        errors = abs(differences - design.swapaxes(1, 2) @ fit)[..., 0]
        residuals = errors / tolerances
    limits = (_LIMIT_PER_MEDIAN * np.median(residuals, axis=1, keepdims=True)).clip(*_LIMIT_RANGE)
    outliers = (residuals > limits).astype(np.float32)
    return np.asarray(
        ((outliers @ _OUTSIDE_LOGO_REGIONS.T).min(axis=1) == 0)
        & (outliers.sum(axis=1) <= _MAX_LOGO_CELLS)
        & (
            np.median(errors, axis=1)
            <= _MAX_TEXTURELESS_RESIDUAL * np.hypot(down, across).mean((1, 2))
        )
    )
