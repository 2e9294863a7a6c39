import numpy as np
import pytest

from sensiscan import Recipe
from sensiscan.errors import UsageError
from sensiscan.training.embedding_basis import fit_embedding_basis


def test_hint_increases_the_weight_of_its_direction():
    sample = np.random.default_rng(0).normal(size=(400, 50)).astype(np.float32)
    hinted, other = np.eye(50, dtype=np.float32)[:2]
    for hint, gain in ((None, 1), (hinted, 4)):
        basis = fit_embedding_basis(sample, 20, hint).basis
        lengths = np.linalg.norm(np.array([hinted, other]) @ basis, axis=1)
        assert lengths[0] / lengths[1] == pytest.approx(gain, rel=0.15)


def test_hints_that_would_be_ignored_are_rejected():
    for recipe in ({"hints": ["a dog"]}, {"channels": "semantic", "counter_hints": ["a dog"]}):
        with pytest.raises(UsageError, match="hint"):
            Recipe(**recipe)
