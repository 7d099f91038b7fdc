import tracemalloc

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from lightloop.training.ridge import Moments


def problem(samples, features, outputs, mean=0.0):
    random = np.random.default_rng(samples)
    x = random.normal(size=(samples, features))
    y = x @ random.normal(size=(features, outputs)) + random.normal(size=(samples, outputs))
    return (x + mean).astype(np.float32), (y - mean).astype(np.float32)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    samples=st.integers(2, 3000),
    features=st.integers(1, 30),
    outputs=st.integers(1, 3),
    chunks=st.integers(1, 7),
    mean=st.sampled_from([0.0, 1e6]),
)
def test_solutions_are_scikit_learns(samples, features, outputs, chunks, mean):
    x, y = problem(samples, features, outputs, mean)
    moments = Moments(features, outputs)
    for part in np.array_split(np.arange(samples), chunks):
        moments.add(x[part], y[part])
    strengths = [1e-2, 1.0, 1e3]
    for strength, solution in zip(strengths, moments.solutions(strengths), strict=True):
        peer = Ridge(strength, solver="svd").fit(x.astype(float), y.astype(float))
        assert np.allclose(solution[:-1].T, peer.coef_, rtol=0, atol=1e-8)
        assert np.allclose(solution[-1], peer.intercept_, rtol=0, atol=1e-8 * (1 + mean))
        residuals = x @ solution[:-1] + solution[-1] - y
        assert np.isclose(moments.loss(solution), np.square(residuals).mean(), rtol=1e-6)


def test_repeated_and_constant_features_fit_without_a_penalty():
    x, y = problem(500, 5, 1)
    repeated = np.hstack([x] * 40 + [np.ones_like(x)])
    moments = Moments(repeated.shape[1], 1)
    moments.add(repeated, y)
    [solution] = moments.solutions([0])
    plain = np.c_[x.astype(float), np.ones(len(x))]
    expected = plain @ np.linalg.lstsq(plain, y, rcond=None)[0]
    assert np.allclose(repeated @ solution[:-1] + solution[-1], expected, atol=1e-6)


def test_a_long_chunk_is_not_copied():
    x, y = problem(100_000, 20, 1)
    moments = Moments(20, 1)
    moments.add(x[:1], y[:1])  # imports SciPy
    tracemalloc.start()
    moments.add(x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
