"""Fisher vectors over a diagonal Gaussian mixture (Moreira 3.1.2)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels import native
from sensiscan.kernels.native import FloatArray, allocate_buffer, ffi, get_pointer, lib, round_up

_MAX_ROWS_PER_SUM = 4096  # A longer running sum would lose accuracy in single precision.
_OCCUPANCY_WEIGHT = 0.25


class _PackedMatrix:
    """A matrix in the kernels' panel layout. Row 0 of the padding columns is `padding_value`."""

    def __init__(self, matrix: FloatArray, padding_value: float = 0.0) -> None:
        self.depth, column_count = matrix.shape
        self.width = round_up(column_count, lib.PANEL_WIDTH)
        padded = np.zeros((self.depth, self.width), np.float32)
        padded[0], padded[:, :column_count] = padding_value, matrix
        panels = padded.reshape(self.depth, -1, lib.PANEL_WIDTH).swapaxes(0, 1)
        self._panels = allocate_buffer(panels.shape, np.float32)
        self._panels[:] = panels

    @property
    def struct(self) -> Any:
        """Not cached: training pickles codebooks, and a C struct cannot be pickled."""
        fields = [get_pointer(self._panels), self.depth, len(self._panels)]
        return ffi.new("packed_matrix *", fields)


def _to_float_rows(values: NDArray[np.floating[Any]], width: int) -> FloatArray:
    if values.ndim != 2 or values.shape[1] != width:
        raise ValueError(f"array shape {values.shape} is not (n, {width})")
    if values.dtype == np.float32 and values.strides[1] == 4 and values.flags.aligned:
        return np.asarray(values, np.float32)
    return np.array(values, np.float32, order="C")


def _get_row_arguments(rows: FloatArray) -> tuple[Any, int, int]:
    """Return the pointer, the row stride in floats and the row count."""
    return get_pointer(rows[0]), rows.strides[0] // 4, len(rows)


@dataclass(frozen=True)
class DiagonalMixture:
    weights: FloatArray
    means: FloatArray
    variances: FloatArray

    def __post_init__(self) -> None:
        shape = self.means.shape
        shapes = self.weights.shape, shape, self.variances.shape
        if len(shape) != 2 or 0 in shape or shapes != (shape[:1], shape, shape):
            raise ValueError(f"the shapes of weights, means and variances do not match: {shapes}")

    @cached_property
    def _log_density(self) -> _PackedMatrix:
        """Maps [1, x, x²] to each Gaussian's weighted log density, up to a shared constant."""
        squares = self.means**2 / self.variances + np.log(self.variances)
        constant = np.log(self.weights) - squares.sum(axis=1) / 2
        terms = np.column_stack([constant, self.means / self.variances, -0.5 / self.variances])
        return _PackedMatrix(terms.T, -np.inf)

    @cached_property
    def _parameters(self) -> list[FloatArray]:
        arrays = self.weights, self.means, 1 / np.sqrt(self.variances)
        return [np.ascontiguousarray(array, np.float32) for array in arrays]

    def compute_statistics(self, points: FloatArray) -> FloatArray:
        """Return [Σp, Σp·x, Σp·x²] for each Gaussian's posteriors p. Results are additive."""
        density, points = self._log_density, _to_float_rows(points, self.means.shape[1])
        length, level = round_up(density.depth, lib.MAX_LANES), native.simd_level
        total = np.zeros((len(self.weights), density.depth), np.float32)
        scratch_shape = lib.BATCH_ROWS + 2, length + density.width
        scratch = get_pointer(allocate_buffer(scratch_shape, np.float32))
        for start in range(0, len(points), _MAX_ROWS_PER_SUM):
            rows = _get_row_arguments(points[start : start + _MAX_ROWS_PER_SUM])
            sums = allocate_buffer((density.width, length), np.float32)
            lib.accumulate_statistics(level, *rows, density.struct, get_pointer(sums), scratch)
            total += sums[: len(total), : density.depth]
        return total

    def split_statistics(self, statistics: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        size = self.means.shape[1]
        return statistics[:, :1], statistics[:, 1 : 1 + size], statistics[:, 1 + size :]

    def compute_vector(self, statistics: FloatArray) -> FloatArray:
        """Return the gradients and occupancies, with a signed square root and unit L2 norm.

        The gradients average zero over the descriptors that a Gaussian was fitted to, so alone
        they are uninformative if each class has its own Gaussians, as in a small training set.
        """
        count, size = self.means.shape
        if statistics.shape != (count, 1 + 2 * size):
            raise ValueError(f"statistics shape {statistics.shape} is not {count, 1 + 2 * size}")
        vector = np.empty(statistics.size, np.float32)
        inputs = map(get_pointer, (np.ascontiguousarray(statistics, np.float32), *self._parameters))
        lib.compute_fisher_vector(
            native.simd_level, *inputs, count, size, _OCCUPANCY_WEIGHT, get_pointer(vector)
        )
        return vector


@dataclass(frozen=True)
class Codebook:
    """A PCA projection, and a Gaussian mixture in the projected space."""

    centre: FloatArray
    basis: FloatArray
    mixture: DiagonalMixture

    def __post_init__(self) -> None:
        expected = (*self.centre.shape, self.mixture.means.shape[1])
        if self.basis.ndim != 2 or self.basis.shape != expected:
            raise ValueError(f"basis {self.basis.shape} does not match centre and means {expected}")

    @cached_property
    def _packed_basis(self) -> _PackedMatrix:
        return _PackedMatrix(self.basis)

    @property
    def vector_length(self) -> int:
        return 2 * self.mixture.means.size + len(self.mixture.weights)

    def compute_statistics(self, descriptors: NDArray[np.floating[Any]]) -> FloatArray:
        rows, basis = _to_float_rows(descriptors, len(self.centre)), self._packed_basis
        shape = round_up(len(rows), lib.BATCH_ROWS), basis.width
        points = allocate_buffer(shape, np.float32, zero=False)
        if len(rows):
            lib.project_rows(
                native.simd_level,
                *_get_row_arguments(rows),
                get_pointer(np.ascontiguousarray(self.centre, np.float32)),
                basis.struct,
                get_pointer(points),
                get_pointer(np.zeros((lib.BATCH_ROWS, basis.depth), np.float32)),
            )
        return self.mixture.compute_statistics(points[: len(rows), : self.basis.shape[1]])

    def compute_vector(self, statistics: FloatArray) -> FloatArray:
        return self.mixture.compute_vector(statistics)
