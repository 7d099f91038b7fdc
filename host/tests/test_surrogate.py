"""The choices of g, against their formulas and against SciPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.signal import sawtooth

import lightloop as ll
from lightloop import InputError
from lightloop.training.surrogate import Fourier, Surrogate, alignment_angle, eta, take_function

X = np.linspace(-9, 9, 301)
quick = settings(max_examples=20, deadline=None, derandomize=True)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, np.exp(X / 9)),
        ({"g_shape": "sine", "g_phase": 0.7}, np.sin(X + 0.7)),
        ({"g_shape": "cosine"}, np.cos(X)),
        ({"g_shape": "tanh"}, np.tanh(X)),
        ({"g_shape": "triangle"}, sawtooth(X + math.pi / 2, 0.5)),
        ({"g_series": "1, 2,0 0,-1"}, (1 + 2 * np.sin(X) - np.cos(2 * X)) / 4),
    ],
)
def test_each_shape_follows_its_formula(choice, expected):
    g = Surrogate(**Surrogate.checked(choice)).surrogate(lambda x: np.exp(x / 9))
    assert g(X) == pytest.approx(expected, abs=1e-12)
    assert g(X.astype(np.float32)).dtype == np.float32


@quick
@given(st.integers(0, 2**32 - 1))
def test_a_random_series_is_normalised_and_has_its_derivative(seed):
    series = Fourier.random(seed)
    assert len(series.coefficients) == 9
    assert sum(map(abs, series.coefficients)) == pytest.approx(1)
    slopes = (series(X + 1e-6) - series(X - 1e-6)) / 2e-6
    assert series.derivative()(X) == pytest.approx(slopes, abs=1e-7)
    for choice in ({"g_shape": "random", "g_seed": seed}, {"g_series": series.coefficients}):
        saved = Surrogate(**Surrogate(**Surrogate.checked(choice)).chosen())
        assert saved.surrogate(np.cos)(X) == pytest.approx(series(X))


@quick
@given(st.floats(-3, 3))
def test_eta_is_the_papers_integral(phase):
    def covariance(a, b):
        ab, a, b = (quad(f, -math.e, math.e)[0] for f in (lambda x: a(x) * b(x), a, b))
        return ab - a * b / (2 * math.e)

    slope, g = lambda x: np.cosh(x) ** -2, lambda x: np.sin(x + phase)
    expected = covariance(slope, g) / math.sqrt(covariance(slope, slope) * covariance(g, g))
    assert eta(slope, g) == pytest.approx(expected, abs=1e-5)


def test_a_constant_has_no_correlation():
    assert eta(np.sin, Fourier.normalised([3])) == 0


@pytest.mark.parametrize(
    ("other", "degrees"), [([2, 0], 0), ([1, 1], 45), ([1j, 0], 90), ([-1, 0], 180), ([0, 0], 90)]
)
def test_the_alignment_angle(other, degrees):
    tiny = np.array([1e-30, 0], np.float32)
    assert alignment_angle(tiny, np.array(other)) == pytest.approx(degrees)


@pytest.mark.parametrize("function", ["numpy:square", np.square, lambda x: np.square(x, out=x)])
def test_a_users_function_reaches_g_and_not_the_settings(function):
    keywords, x = Surrogate.checked({"g_function": function}), X.copy()
    own, chosen = take_function(keywords), Surrogate(**keywords)
    assert (chosen.g_shape, chosen.as_json()["g_function"]) == ("custom", None)
    assert chosen.surrogate(np.cos, own)(x) == pytest.approx(X**2)
    assert (x == X).all()
    with pytest.raises(InputError, match="give g_function"):
        chosen.surrogate(np.cos)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("numpy:no_such_function", "cannot import"),
        ("not a name", "cannot import"),
        (math.sin, "failed"),
        (3, "failed"),
        (np.sum, "shape"),
        (lambda x: 1j * x, "complex"),
        (lambda x: x + np.inf, "infinity"),
    ],
)
def test_a_function_that_cannot_be_g_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        take_function({"g_function": function})


@pytest.mark.parametrize("series", ["", "1,2", "0,0,0", "1,nan,2", "1e999", "one", "1," * 131, 0])
def test_a_bad_series_is_refused(series):
    with pytest.raises(InputError, match="g_series"):
        ll.DeepReservoir(g_series=series)


def test_two_choices_are_refused():
    with pytest.raises(InputError, match="give one"):
        ll.DeepReservoir(g_shape="sine", g_series="1")
