"""The reduced fibre: its SLM and camera, its distance from the solver, and its calls."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier

from lightloop.data.sets import load
from lightloop.errors import InputError
from lightloop_sim.fibre import camera, fidelity, slm
from lightloop_sim.fibre.apparatus import centres
from lightloop_sim.fibre.reduced import Fibre


def random_frames(count, height=16, width=16):
    return np.random.default_rng(0).random((count, height, width), np.float32)


@pytest.fixture(scope="module")
def digits():
    data = load("mnist-sample")
    return data.x_train / np.float32(255), data.y_train


@pytest.mark.parametrize("tilt", [0, 0.15])
def test_a_tilted_gaussian_beam_couples_into_the_fundamental_as_theory_says(tilt):
    fibre = Fibre(profile=2, aperture=1, waist=0.3, depth=100, levels=65536)
    ramp = np.tile(tilt * fibre.v * (centres(256) + 1) / 100, (1, 8, 1)).astype(np.float32)
    # In core radii: the spot's waist and the mode's. The lens turns the tilt into a shift.
    spot, mode = 2 / (fibre.v * 0.3), math.sqrt(2 / fibre.v)
    both = spot**2 + mode**2
    expected = (2 * spot * mode / both) ** 2 * math.exp(-2 * tilt**2 / both)
    amplitudes = slm.launch(fibre, ramp)[0]
    assert abs(amplitudes[0]) ** 2 == pytest.approx(expected, rel=2e-3)
    power = abs(np.tensordot(amplitudes, fibre.modes.at(centres(60), centres(60)), 1)) ** 2
    assert power.sum(axis=0) @ centres(60) / power.sum() == pytest.approx(tilt, abs=1e-3)


def test_a_frame_fills_the_aperture_whatever_its_size():
    frames = random_frames(3, 8, 14)
    coarse, fine = (slm.launch(Fibre(), x) for x in (frames, frames.repeat(4, 1).repeat(2, 2)))
    assert abs(fine - coarse).max() < 1e-4


def test_the_slm_rounds_to_its_levels():
    frames = random_frames(3)
    rounded = slm.launch(Fibre(depth=math.tau, levels=65536), np.rint(frames * 4) / 4)
    assert abs(slm.launch(Fibre(depth=math.tau, levels=4), frames) - rounded).max() < 1e-5


def test_the_pulse_has_its_stated_duration_and_bandwidth():
    fibre, frequencies = Fibre(), math.tau * np.fft.fftfreq(8192, 0.02)
    spectrum = fibre.spectrum(frequencies)
    duration, lines = (
        (x > x.max() / 2).sum() for x in (abs(np.fft.fft(spectrum)) ** 2, abs(spectrum) ** 2)
    )
    assert duration * 0.02 == pytest.approx(10, rel=0.01)
    assert lines / (8192 * 0.02) * 1030**2 / 299_792.458 == pytest.approx(8, rel=0.01)


def test_the_camera_sees_all_the_light_of_each_line_in_that_lines_strip():
    fibre = Fibre(view=1.3, wavelengths=2, pulse_energy=500, sections=3)
    frames = np.zeros((1, 64, 128), np.float32)
    on_axis = np.mean(fibre.modes.at(np.zeros(1), np.zeros(1)) ** 2)
    powers = fibre.light(frames).reshape(64, 2, 64).sum(axis=(0, 2)) * (2.6 / 64) ** 2
    # The lines are halfway to the half-power points.
    assert powers * on_axis / fibre.exposure == pytest.approx(0.5**0.25, rel=1e-3)


@pytest.mark.parametrize("level", [0.05, 0.8])
def test_the_camera_has_shot_noise_that_is_white_across_pixels_and_frames(level):
    light = np.full((200, 32, 32), level, np.float32)
    camera.record(Fibre(bits=16), light, 2**32 - 100)
    noise = (light.reshape(200, -1) - level) / (0.01 * math.sqrt(level + 0.001))
    assert noise.std() == pytest.approx(1, abs=0.01)
    for product in (noise, noise[1:] * noise[:-1], noise[:, 1:] * noise[:, :-1]):
        assert abs(product.mean()) < 0.01


def test_the_camera_clips_and_rounds():
    frames, fibre = random_frames(20), Fibre(bits=3, noise=0, exposure=2)
    light = fibre.light(frames)
    assert light.max() > 1
    assert abs(fibre(frames) - np.minimum(light, 1)).max() <= 1 / 14 + 1e-5
    assert np.unique(fibre(frames) * 7).tolist() == pytest.approx(range(8))


def test_without_the_kerr_effect_the_reduced_model_is_exact():
    fibre = Fibre(pulse_energy=0, sections=3)
    assert fidelity.pulsed_errors(fibre, random_frames(1), 5, 288)[0] < 1e-5


def test_the_reduced_model_follows_the_solver_for_a_pulse_in_a_small_fibre(digits):
    # A short fibre is quick to solve. It needs more power, and more splitting to match.
    fibre = Fibre(core=14, na=0.16, length=0.5, pulse_energy=100, splitting=1000, profile=2.2)
    reduced, linear = fidelity.pulsed_errors(fibre, digits[0][:1], 2e-4, 256)
    assert reduced < 0.1 < 0.25 < linear


@pytest.mark.slow
def test_the_reduced_model_follows_the_solver_for_a_steady_beam_in_the_papers_fibre(digits):
    reduced, linear = fidelity.steady_errors(Fibre(), digits[0][:4], fidelity.STEP)
    assert reduced < 0.03 < 0.25 < linear


def test_digits_are_easier_to_tell_apart_in_pictures_than_in_pixels(digits):
    order = np.random.default_rng(0).permutation(5000)
    frames, y = (each[order] for each in digits)

    def score(images):
        x = images.reshape(5000, -1)
        return RidgeClassifier(3).fit(x[:4000], y[:4000]).score(x[4000:], y[4000:])

    assert score(Fibre()(frames)) > score(frames) + 0.05


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    cuts=st.sets(st.integers(1, 299), max_size=4),
    key=st.integers(-(2**65), 2**65),
    shape=st.sampled_from([(32, 32), (14, 14), (5, 3), (1, 1)]),
)
def test_pictures_do_not_depend_on_how_frames_are_split(cuts, key, shape):
    fibre, frames, starts = Fibre(bits=16), random_frames(300, *shape), [0, *sorted(cuts)]
    whole = fibre(frames, key)
    parts = [fibre(x, key + i) for i, x in zip(starts, np.split(frames, starts[1:]), strict=True)]
    assert (whole.shape, whole.dtype) == (frames.shape, np.float32)
    assert np.array_equal(np.concatenate(parts), whole)


def test_the_seed_chooses_the_fibre_and_the_key_only_the_noise():
    frames = random_frames(4)
    first, again, other = Fibre()(frames, 0), Fibre()(frames, 9), Fibre(seed=1)(frames, 0)
    assert 0 < (first - again).std() < 0.01 < 0.05 < (first - other).std()


def test_memory_beyond_the_pictures_is_bounded():
    fibre, frames = Fibre(), random_frames(10_000, 8, 8)
    fibre(frames[:1])
    tracemalloc.start()
    fibre(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes + 8e6


@pytest.mark.parametrize(
    ("keywords", "frames", "problem"),
    [
        ({"depth": -1}, None, "depth must be"),
        ({"core": 200}, None, "V number is 122"),
        ({"sections": 64}, None, "sections times wavelengths"),
        ({}, np.zeros((2, 16)), "rows, columns"),
        ({}, np.zeros((1, 257, 1)), "at most 256"),
        ({}, np.full((1, 4, 4), 255), "scale them"),
        ({}, np.full((1, 4, 4), np.nan), "NaN"),
    ],
)
def test_bad_input_is_refused(keywords, frames, problem):
    with pytest.raises(InputError, match=problem):
        Fibre(**keywords)(frames)
