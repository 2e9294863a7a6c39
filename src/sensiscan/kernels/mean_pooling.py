"""Mean pooling for embeddings, which describe whole frames and so need no Fisher vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels.fisher import Codebook
from sensiscan.kernels.native import FloatArray


@dataclass(frozen=True)
class MeanPooler:
    """Sums a snippet's centred embeddings, projects them on `basis` and normalises the result."""

    centre: FloatArray
    basis: FloatArray

    @property
    def vector_length(self) -> int:
        return int(self.basis.shape[1])

    def compute_statistics(self, descriptors: NDArray[np.floating[Any]]) -> FloatArray:
        return np.asarray(np.subtract(descriptors, self.centre, dtype=np.float32).sum(axis=0))

    def compute_vector(self, statistics: FloatArray) -> FloatArray:
        projection = statistics @ self.basis
        return np.asarray(projection / max(float(np.linalg.norm(projection)), 1e-12))


Pooler = Codebook | MeanPooler
