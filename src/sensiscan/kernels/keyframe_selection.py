"""Selects the key frames that differ most from one to the next (Zhao, chapter 2 and 3.3.3).

A selection is an ascending array of `count` frame indices, with count <= len(gains). Its fitness
is the mean of `gains[a, b]` over consecutive indices a and b.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from sensiscan.kernels.native import PixelArray

_Indices = NDArray[np.intp]
_Doubles = NDArray[np.float64]

THUMBNAIL_SIZE = 256
_MUTATION_FACTOR = 0.9
_CROSSOVER_RATE = 0.6
_GENERATION_COUNT = 100
_MIN_POPULATION_SIZE = 20
_MIN_RANDOM_GAP_SECONDS = 5.0
_SKIN_HSV_RANGE = np.array([0, 40, 90]), np.array([20, 255, 255])
_OPENING_KERNEL = np.ones((10, 10), np.uint8)
_BATCH_PIXELS = 4096


def compute_distances(frames: Sequence[PixelArray]) -> _Doubles:
    """Return all pairwise Euclidean distances. The sums are exact in float64 on any machine."""
    products = np.zeros((len(frames), len(frames)))
    for start in range(0, frames[0].size, _BATCH_PIXELS):
        batch = np.array([frame.ravel()[start : start + _BATCH_PIXELS] for frame in frames], "d")
        products += batch @ batch.T
    squares = products.diagonal()
    return np.asarray(np.sqrt(squares[:, None] + squares - 2 * products))


def compute_skin_fraction(rgb: PixelArray) -> float:
    """Return the fraction of pixels in skin colours, ignoring small regions."""
    mask = cv2.inRange(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV), *_SKIN_HSV_RANGE)
    mask = cv2.GaussianBlur(cv2.morphologyEx(mask, cv2.MORPH_OPEN, _OPENING_KERNEL), (3, 3), 0)
    return np.count_nonzero(mask) / mask.size


def add_skin_gains(gains: _Doubles, skin_fractions: _Doubles) -> _Doubles:
    """Add each pair's mean skin fraction to its gain, both divided by their maximum."""
    skin = skin_fractions / (skin_fractions.max() or 1)
    return np.asarray(gains / (gains.max() or 1) + (skin[:, None] + skin) / 2)


def compute_fitness(gains: _Doubles, selections: _Indices) -> _Doubles:
    steps = gains[selections[..., :-1], selections[..., 1:]]
    return np.asarray(steps.sum(axis=-1) / max(1, steps.shape[-1]))


def select_optimal(gains: _Doubles, count: int) -> _Indices:
    """Find the exact optimum by dynamic programming, as the maximum-weight path."""
    indices = np.arange(len(gains))
    # In a static video, a tiny reward for equal gaps spreads the selection evenly.
    tie_breaker = 1e-9 * np.sqrt(np.abs(indices - indices[:, None]))
    edge_weights = np.where(indices[:, None] < indices, gains + tie_breaker, -np.inf)
    best, backpointers = np.zeros(len(gains)), []
    for _ in range(count - 1):
        totals = best[:, None] + edge_weights
        backpointers.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    path = [best.argmax()]
    for predecessors in reversed(backpointers):
        path.append(predecessors[path[-1]])
    return np.array(path[::-1])


def select_by_evolution(gains: _Doubles, count: int, rng: np.random.Generator) -> _Indices:
    """Approximate the optimum by differential evolution."""
    frame_count = len(gains)
    size = max(_MIN_POPULATION_SIZE, math.ceil(frame_count / count))
    population = np.sort(rng.random((size, frame_count)).argsort(axis=1)[:, :count], axis=1)
    for _ in range(_GENERATION_COUNT):
        first, second = population[rng.random((size, size)).argsort(axis=1)[:, :2].T]
        mutants = (population + _MUTATION_FACTOR * (first - second)).astype(np.intp)
        crossover = rng.random(population.shape) < _CROSSOVER_RATE
        trials = np.sort(np.where(crossover, mutants.clip(0, frame_count - 1), population), axis=1)
        distinct = (np.diff(trials, axis=1) > 0).all(axis=1)
        better = distinct & (compute_fitness(gains, trials) > compute_fitness(gains, population))
        population[better] = trials[better]
    return np.asarray(population[compute_fitness(gains, population).argmax()])


def select_randomly(times: _Doubles, count: int, rng: np.random.Generator) -> _Indices:
    """Select random frames at least 5 s apart, or as far as a short video allows (Zhao 3.1)."""
    mean_interval = (times[-1] - times[0]) / max(1, len(times) - 1)
    gap = min(math.ceil(_MIN_RANDOM_GAP_SECONDS / max(mean_interval, 1e-3)), len(times) // count)
    slack = len(times) - 1 - gap * (count - 1)
    return np.sort(rng.integers(0, slack + 1, count)) + gap * np.arange(count)
