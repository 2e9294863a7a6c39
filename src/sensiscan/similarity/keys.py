"""Computes the short vectors by which the index finds a fingerprint's possible copies."""

import numpy as np

from sensiscan.kernels.native import FloatArray
from sensiscan.kernels.pdq import build_dct_matrix
from sensiscan.similarity.frames import GRID_SIDE, FrameRecords

KEY_SIDE = 8
KEY_LENGTH, KEY_SCALE = KEY_SIDE**2, 256
KEY_DTYPE = np.dtype([("time", "<f4"), ("orientation", "u1"), ("vector", "i1", KEY_LENGTH)])
Keys = np.ndarray
"""An array of `KEY_DTYPE`. A vector has about the length `KEY_SCALE`."""
ORIENTATION_COUNT = 8
"""Bit 0 of an orientation reverses the columns, bit 1 the rows, and bit 2 then transposes."""
MIN_CONTRAST = 2.0
"""A grid with a lower standard deviation is blank."""

_DCT = build_dct_matrix(KEY_SIDE, GRID_SIDE)
_FREQUENCIES = np.hypot(*np.indices((KEY_SIDE, KEY_SIDE))).astype(np.float32)
# The weights fall towards the corners, where logos are.
_RADII = np.hypot(*(np.indices((GRID_SIDE, GRID_SIDE)) - (GRID_SIDE - 1) / 2)).ravel() / GRID_SIDE
_WEIGHTS = np.clip((0.56 - _RADII) / 0.24, 0, 1).astype(np.float32)
_WINDOW = np.diag(_WEIGHTS) - np.outer(_WEIGHTS, _WEIGHTS) / _WEIGHTS.sum()
_BASIS = _WINDOW @ (np.kron(_DCT, _DCT) * _FREQUENCIES.reshape(-1, 1)).T
_WINDOW_SECONDS = 0.8
_DENSE_SECONDS, _DENSE_STEP_SECONDS, _SPARSE_STEP_SECONDS = 8.0, 0.4, 2.0
_MAX_NOVEL_SIMILARITY = 0.85
_VIDEO_VARIANT_COUNT = 2
_MIN_CHANGE_LEVELS = 1.5
_ORIENTATION_MARGIN = 0.025


def orient_grids(grids: np.ndarray, orientation: int) -> np.ndarray:
    grids = grids[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
    return grids.swapaxes(-1, -2) if orientation & 4 else grids


def _build_orientation_matrices() -> FloatArray:
    """Return the signed permutation that each orientation applies to a vector."""
    unit = _DCT / np.linalg.norm(_DCT, axis=1, keepdims=True)
    basis = np.kron(unit, unit)
    images = basis.reshape(-1, GRID_SIDE, GRID_SIDE)
    oriented = [orient_grids(images, i).reshape(KEY_LENGTH, -1) for i in range(ORIENTATION_COUNT)]
    return np.asarray(np.rint(np.stack(oriented) @ basis.T), np.float32)


def _build_relative_orientations() -> np.ndarray:
    """At [a, b]: what maps the second image onto the first, if they are equal after a and b."""
    products = _ORIENTATION_MATRICES[None] @ _ORIENTATION_MATRICES.swapaxes(1, 2)[:, None]
    return np.asarray(np.einsum("abij,cij->abc", products, _ORIENTATION_MATRICES).argmax(axis=2))


_ORIENTATION_MATRICES = _build_orientation_matrices()
RELATIVE_ORIENTATIONS = _build_relative_orientations()


def normalize_rows(rows: np.ndarray, min_norm: float = 1e-6) -> FloatArray:
    norms = np.sqrt(np.einsum("...i,...i", rows, rows))[..., None]
    return np.asarray(rows / np.maximum(norms, min_norm), np.float32)


def compute_vectors(grids: np.ndarray) -> FloatArray:
    """Return unit vectors of the grids' low frequencies, weighted so that none dominates."""
    return normalize_rows(grids.reshape(-1, GRID_SIDE**2).astype(np.float32) @ _BASIS)


def build_keys(times: np.ndarray, vectors: FloatArray, variant_count: int) -> Keys:
    """Turn each vector to a canonical orientation.

    The first `variant_count` get a key for each orientation that is nearly as good.
    """
    oriented = vectors @ _ORIENTATION_MATRICES
    scores = oriented[..., 1] + 0.45 * oriented[..., KEY_SIDE]
    margins = np.where(np.arange(len(times)) < variant_count, _ORIENTATION_MARGIN, 0)
    orientations, indices = np.nonzero(scores >= scores.max(axis=0) - margins)
    keys = np.zeros(len(indices), KEY_DTYPE)
    keys["time"], keys["orientation"] = times[indices], orientations
    keys["vector"] = np.rint(oriented[orientations, indices] * KEY_SCALE).clip(-127, 127)
    return keys


def build_picture_keys(frames: FrameRecords) -> Keys:
    frames = frames[frames["grid"].std(axis=(1, 2)) >= MIN_CONTRAST]
    return build_keys(frames["time"], compute_vectors(frames["grid"]), len(frames))


def build_video_keys(frames: FrameRecords) -> Keys:
    """Describe short windows, whose mean hardly depends on the instants that were sampled.

    A window that looks like the last described one is described by how it changes instead, which
    tells the moments of a fixed camera apart.
    """
    times, grids = frames["time"], frames["grid"].reshape(len(frames), -1)
    slots = np.where(
        times < _DENSE_SECONDS, times // _DENSE_STEP_SECONDS, -(times // _SPARSE_STEP_SECONDS)
    )
    starts = np.flatnonzero(np.diff(slots, prepend=np.inf))
    stops = np.searchsorted(times, times[starts] + _WINDOW_SECONDS)
    ends = np.searchsorted(times, times[starts] + 2 * _WINDOW_SECONDS)
    sums = np.zeros((len(grids) + 1, grids.shape[1]), np.int32)
    np.cumsum(grids, axis=0, out=sums[1:])
    means = (sums[stops] - sums[starts]) / (stops - starts)[:, None]
    changes = (sums[ends] - sums[stops]) / np.maximum(ends - stops, 1)[:, None] - means
    has_change = (ends > stops) & (abs(changes).max(axis=1) >= _MIN_CHANGE_LEVELS)
    vectors, change_vectors = compute_vectors(means), compute_vectors(changes)
    is_kept, last = np.zeros(len(starts), bool), np.zeros(KEY_LENGTH, np.float32)
    for index in np.flatnonzero(means.std(axis=1) >= MIN_CONTRAST):
        if vectors[index] @ last <= _MAX_NOVEL_SIMILARITY:
            is_kept[index], last = True, vectors[index]
        elif has_change[index]:
            is_kept[index], vectors[index] = True, change_vectors[index]
    return build_keys(times[starts[is_kept]], vectors[is_kept], _VIDEO_VARIANT_COUNT)
