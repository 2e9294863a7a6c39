import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.training.codebook import fit_mixture


@given(st.integers(0, 999), st.integers(1, 6), st.integers(2, 8), st.sampled_from([2, 40, 4200]))
def test_fisher_vector_matches_scikit_image(seed, gaussian_count, size, count):
    rng = np.random.default_rng(seed)
    gmm = GaussianMixture(gaussian_count, covariance_type="diag", random_state=0, tol=1)
    gmm.fit(rng.normal(size=(200, size)))
    points = rng.normal(0.3, 1.2, (count, size)).astype(np.float32)
    arrays = (gmm.weights_, gmm.means_, gmm.covariances_)
    mixture = DiagonalMixture(*(array.astype(np.float32) for array in arrays))

    # scikit-image puts the weight gradients first, and negates the sigma gradients.
    gradients = fisher_vector(points, gmm)[gaussian_count:] * np.repeat(
        [1, -1], gaussian_count * size
    )
    codebook = Codebook(np.zeros(size, np.float32), np.eye(size, dtype=np.float32), mixture)
    vector = codebook.compute_vector(codebook.compute_statistics(points))
    occupancies = gmm.predict_proba(points).mean(axis=0)
    expected = [*0.75 * gradients / abs(gradients).sum(), *0.25 * occupancies]
    np.testing.assert_allclose(vector * abs(vector), expected, rtol=1e-3, atol=2e-5)


def make_ones(*shape):
    return np.ones(shape, np.float32)


def test_nan_propagates_to_the_vector():
    mixture = DiagonalMixture(make_ones(2) / 2, make_ones(2, 3), make_ones(2, 3))
    points = make_ones(9, 3)
    points[4, 1] = np.nan
    assert np.isnan(mixture.compute_vector(mixture.compute_statistics(points))).any()


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda mixture: DiagonalMixture(make_ones(3), mixture.means, mixture.variances),
        lambda mixture: DiagonalMixture(mixture.weights, mixture.means, make_ones(1, 3)),
        lambda mixture: Codebook(make_ones(5), make_ones(5, 2), mixture),
        lambda mixture: Codebook(make_ones(4), make_ones(5, 3), mixture),
        lambda mixture: Codebook(make_ones(5), make_ones(5, 3), mixture).compute_statistics(
            make_ones(9, 4)
        ),
        lambda mixture: mixture.compute_statistics(make_ones(9, 2)),
        lambda mixture: mixture.compute_vector(make_ones(2, 6)),
    ],
)
def test_arrays_of_wrong_shape_are_rejected(invalid_call):
    with pytest.raises(ValueError, match="not"):
        invalid_call(DiagonalMixture(make_ones(2) / 2, make_ones(2, 3), make_ones(2, 3)))


def test_fitted_mixture_recovers_separate_clusters():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(-4, 0.5, (3000, 2)), rng.normal(3, 1, (1000, 2))])
    mixture = fit_mixture(points.astype(np.float32), 2, rng)
    order = np.argsort(mixture.means[:, 0])
    np.testing.assert_allclose(mixture.weights[order], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(mixture.means[order], [[-4, -4], [3, 3]], atol=0.1)
    np.testing.assert_allclose(mixture.variances[order], [[0.25, 0.25], [1, 1]], rtol=0.15)
