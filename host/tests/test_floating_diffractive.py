"""Free space against Gaussian optics, and the designs that phase plates learn."""

import math

import numpy as np
import pytest

from lightloop import InputError
from lightloop.float_networks.diffractive import DiffractiveNetwork, power
from lightloop.float_networks.freespace import FreeSpace

WAVELENGTH, WAIST, PITCH, PIXELS = 1.5e-6, 100e-6, 20e-6, 150
AXIS = (np.arange(PIXELS) - (PIXELS - 1) / 2) * PITCH
SMALL = {"pixels": 40, "pitch": 40e-6, "distance": 30e-3, "progress": False}


def gaussian_beam(z):
    spread = 1 + 1j * z * WAVELENGTH / (math.pi * WAIST**2)  # 1 + i z / the Rayleigh range
    return np.exp(-(AXIS[:, None] ** 2 + AXIS**2) / WAIST**2 / spread) / spread


@pytest.mark.parametrize("distance", [5e-3, 50e-3, 200e-3])
def test_a_gaussian_beam_spreads_with_its_curvature_and_gouy_phase(distance):
    """At 200 mm the beam is wider than the window, and its edges must not come round."""
    source = DiffractiveNetwork().beam(WAIST)
    found = FreeSpace(PIXELS, PITCH, WAVELENGTH, distance).forward(source)
    assert abs(found - gaussian_beam(distance)).max() < 1e-4 * abs(found).max()


def test_a_tilted_beam_moves_sideways_and_then_is_lost():
    gap = FreeSpace(PIXELS, PITCH, WAVELENGTH, 100e-3)
    near, far = (
        gap.forward(gaussian_beam(0) * np.exp(1j * math.tau / WAVELENGTH * tilt * AXIS))
        for tilt in (0.004, 0.03)
    )
    assert np.average(AXIS, weights=(abs(near) ** 2).sum(axis=0)) == pytest.approx(4e-4, rel=1e-3)
    assert power(far) < 1e-4 * power(near)


def test_evanescent_waves_carry_nothing():
    checks = (-1.0) ** np.add.outer(np.arange(32), np.arange(32))
    assert power(FreeSpace(32, 2e-7, WAVELENGTH, 3e-6).forward(checks)) < 1e-3 * power(checks)


def test_four_plates_split_a_beam_better_than_the_last_alone():
    losses = {}
    for rule in ("readout", "dfa", "backprop"):
        net = DiffractiveNetwork(rule=rule, epochs=300, **SMALL)
        target = sum(net.beam(WAIST, x, y) for x in (-3e-4, 3e-4) for y in (-3e-4, 3e-4)) / 2
        output = net.fit(net.beam(WAIST), target).predict(net.beam(WAIST))
        losses[rule] = power(output - target) / power(target)
        assert losses[rule] == pytest.approx(net.history[-1].loss, abs=1e-3)
        assert (abs(net.phases[:3]).max() > 0.1) == (rule != "readout")
    assert losses["backprop"] < losses["dfa"] < losses["readout"] / 2


def test_it_swaps_two_beams():
    net = DiffractiveNetwork(rule="backprop", epochs=80, angles=True, **SMALL)
    beams = np.stack([net.beam(WAIST, x) for x in (-2e-4, 2e-4)])
    outputs = net.fit(beams, beams[::-1]).predict(beams)
    assert (power(outputs - beams[::-1]) < 0.05 * power(beams)).all()
    assert net.history[0].measures["angle/layer1"] < 0.01


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.ones((40, 41)), "shape"),
        (np.ones((2, 40, 40)), "one for each"),
        (np.zeros((40, 40)), "dark"),
        (np.full((40, 40), np.nan), "finite"),
        (np.full((40, 40), "a"), "finite"),
    ],
)
def test_bad_fields_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        DiffractiveNetwork(**SMALL).fit(inputs, np.ones((40, 40)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"pixels": 2048, "layers": 64}, "fewer pixels"), ({"wavelength": 1550}, "must be")],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        DiffractiveNetwork(**keywords)
