"""The delay reservoir's choices of g, its angles, and optics of each layer's own."""

import math

import numpy as np
import pytest

import lightloop as ll
from lightloop.calibration.session import Session
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.settings import Settings
from lightloop.reservoir.trainer import Trainer, initial_parameters
from lightloop.training.losses import softmax
from lightloop.training.surrogate import alignment_angle

DATA = ll.load("mnist-sample", 64)
SMALL = {"nodes": 8, "epochs": 2, "batch": 16, "feed": "rows", "progress": False}
LABELS = np.arange(6) % 3


def laid_out(device="ideal", whitening=None, **changes):
    """A trainer whose weights are nowhere zero, and its inputs: 6 images of 4 steps of 5."""
    given = {"nodes": 7, "feed": "rows", "group": 4, "phase": 1.0} | changes
    settings, opened = resolve(Settings.checked(given), session := Session(device)), session.device
    network = build_network(settings, opened.board, 4, 5, 3, 2.0)
    random, parameters = np.random.default_rng(0), initial_parameters(network)
    for each in parameters.values():
        each.weights[...] += random.uniform(-0.2, 0.2, each.weights.shape)
    inputs = opened.quantise(random.uniform(-2, 2, (6, 4, 5)), 127 / 2)
    fixed = {} if whitening is None else {"whitening": whitening}
    return Trainer(network, parameters, opened, 8, fixed), inputs


def after_a_step(device, **changes):
    """Each array of the device, in radians or in units of the light."""
    trainer, inputs = laid_out(device, **changes)
    trainer.train(inputs, LABELS, 1, 0.0, 0.0)
    units = {name: math.tau / 256 if "drive" in name else 1 / 112 for name in trainer.layers.arrays}
    return {name: array[:4].ravel() * units[name] for name, array in trainer.layers.arrays.items()}


def fed(states, gain, delay):
    return gain * np.pad(states, (delay, 0))[:-delay]


def fitted(**changes):
    return ll.DeepReservoir(**SMALL | changes).fit(DATA.x_train, DATA.y_train)


def wrapped(phase):
    return np.angle(np.exp(1j * phase))


@pytest.mark.parametrize("loop", ["optical", "emulated"])
@pytest.mark.parametrize(
    ("choice", "g"),
    [
        ({"g_phase": 0.5}, lambda s: -np.sin(s + 0.5)),
        ({"g_shape": "sine", "g_phase": 0.5}, lambda s: np.sin(s + 0.5)),
        ({"g_shape": "cosine"}, np.cos),
        ({"g_shape": "triangle", "g_phase": 1}, lambda s: np.arcsin(np.sin(s + 1)) * 2 / np.pi),
        ({"g_series": "1,0,0,0,3"}, lambda s: (1 + 3 * np.cos(2 * s)) / 4),
        ({"g_shape": "tanh"}, lambda s: np.tanh(wrapped(s))),
    ],
)
def test_an_estimated_g_is_the_chosen_one_and_f_stays_a_cosine(choice, g, loop):
    found = after_a_step("model", loop=loop, snr_db=200, **choice)
    phase = (found["drive0"] + 1 + fed(found["states0"], 0.9, 8))[8:]
    smooth = abs(wrapped(phase)) < 3.1
    assert found["g0"][8:][smooth] == pytest.approx(g(phase)[smooth], abs=0.015)
    assert found["states0"][8:] == pytest.approx(np.cos(phase), abs=0.04)


def test_a_physical_g_is_a_pass_at_its_own_phase():
    found = after_a_step("ideal", g="physical", g_shape="sine", g_phase=0.5)
    phase = found["drive0"] + 1 + fed(found["g0"], 0.9, 8)
    assert found["g0"] == pytest.approx(np.sin(phase + 0.5), abs=1e-4)


def test_a_users_g_trains_and_its_run_predicts_without_it(tmp_path):
    net = ll.DeepReservoir(g_function=lambda x: 5 * np.tanh(x), **SMALL)
    net.fit(DATA.x_train, DATA.y_train, out=tmp_path)
    assert net.run.weights_sha256 == fitted(g_shape="tanh").run.weights_sha256
    assert net.run.weights_sha256 != fitted().run.weights_sha256
    loaded = ll.DeepReservoir.load(tmp_path)
    assert (loaded.scores(DATA.x_test) == net.scores(DATA.x_test)).all()
    with pytest.raises(ll.InputError, match="give g_function"):
        loaded.fit(DATA.x_train, DATA.y_train)


@pytest.mark.parametrize(
    "changes",
    [
        {"layers": 3, "delay": 3},
        {"merge": True, "pool": 4, "readout": "every", "whitening": np.float32(np.eye(5) + 0.1)},
        {"stacking": "space", "layer_gains": [0.9, -0.5], "layer_delays": "8,5"},
    ],
)
def test_the_true_gradient_matches_finite_differences_through_the_ideal_device(changes):
    trainer, inputs = laid_out(**changes)
    weights = {name: each.weights for name, each in trainer.parameters.items()}
    trainer.sum_gradients(inputs, LABELS, 1, judged=True)
    exact = trainer.true_gradients()

    def loss(name, step):
        weights[name] += step
        trainer.layers.weights[name].upload(abs(weights[name]).max())
        scores = trainer.scores(inputs)
        weights[name] -= step
        trainer.layers.weights[name].upload(abs(weights[name]).max())
        return -np.log(softmax(scores)[range(6), LABELS]).sum()

    for name, gradient in exact.items():
        for direction in (gradient, np.random.default_rng(1).normal(size=gradient.shape)):
            step = np.float32(0.003 * direction / np.linalg.norm(direction))
            measured = (loss(name, step) - loss(name, -step)) / 2
            tolerance = 0.002 * 0.003 * float(np.linalg.norm(gradient))
            assert np.vdot(gradient, step) == pytest.approx(measured, abs=tolerance)


@pytest.mark.parametrize(("g_phase", "eta", "angle"), [(0, 1, 0), (math.pi, -1, 180)])
def test_without_a_loop_the_last_layers_angle_is_known(g_phase, eta, angle):
    net = fitted(device="ideal", gain=0, angles=True, g_phase=g_phase)
    for epoch in net.run.history:
        assert set(epoch.measures) == {"eta", "angle/mask0", "angle/mask1"}
        assert epoch.measures["eta"] == pytest.approx(eta)
        assert epoch.measures["angle/mask1"] == pytest.approx(angle, abs=0.5)


def test_angles_change_no_weight_even_on_a_drifting_bench():
    plain, measured = (fitted(optics={"delay": 9, "drift": 1.0}, angles=a) for a in (False, True))
    assert plain.run.weights_sha256 == measured.run.weights_sha256
    assert not plain.run.history[-1].measures
    assert measured.run.history[-1].measures


@pytest.mark.parametrize("stacking", ["space", "wavelength"])
def test_layers_with_equal_optics_train_like_one_shared_loop(stacking):
    shared, own = (fitted(g="physical", stacking=each) for each in ("time", stacking))
    assert own.run.weights_sha256 == shared.run.weights_sha256


@pytest.mark.parametrize(
    ("own", "delays", "noises"),
    [
        ({"stacking": "space", "layer_delays": "61,30,90"}, (61, 30, 90), (0, 0.01, 0.001)),
        # Each neighbour leaks a tenth of its light, which is a hundredth of the signal's power.
        (
            {"stacking": "wavelength", "walk_off": 1.4, "crosstalk_db": -10},
            (301, 302, 304),
            (0.01, 0.03, 0.011),
        ),
    ],
)
def test_each_layer_has_its_own_gain_phase_delay_and_noise(own, delays, noises):
    lists = {"layer_gains": "0.9,0.4,-0.6", "layer_phases": "1,0,2", "layer_snrs_db": "200,20,30"}
    found = after_a_step("model", nodes=300, layers=3, board="red-pitaya", **lists, **own)
    for layer, (gain, bias) in enumerate([(0.9, 1), (0.4, 0), (-0.6, 2)]):
        states, delay = found[f"states{layer}"], delays[layer]
        phase = found[f"drive{layer}"] + bias + fed(states, gain, delay)
        # Away from the peaks, where the ADC clips the noise.
        left = (states - np.cos(phase))[delay:][abs(np.cos(phase[delay:])) < 0.7]
        assert np.mean(left**2) / 0.5 == pytest.approx(noises[layer], rel=0.12, abs=1e-4)
        if layer < 2:
            assert alignment_angle(found[f"g{layer}"], -np.sin(phase)) < 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"g": "physical", "g_shape": "tanh"}, "a modulator cannot make"),
        ({"g_function": lambda x: 0 * x}, "not all zero"),
        ({"device": ll.Instrument(np.tanh), "g_shape": "sine"}, "has its own g"),
        ({"device": ll.Instrument(np.tanh), "angles": True}, "no model of the instrument"),
        ({"device": ll.Instrument(np.tanh), "rule": "backprop"}, "no model of the instrument"),
        ({"stacking": "space", "device": "rtl"}, "this bench has one loop"),
        ({"stacking": "wavelength", "device": "pynq"}, "this bench has one loop"),
        ({"stacking": "space", "device": ll.Instrument(np.tanh)}, "this bench has one loop"),
        ({"stacking": "space", "optics": {"delay": 9}}, "this bench has one loop"),
        ({"stacking": "space", "loop": "emulated"}, "leave loop out"),
        ({"stacking": "wavelength", "crosstalk_db": -9, "device": "ideal"}, "has none"),
        ({"stacking": "space", "layer_snrs_db": "9,9", "device": "ideal"}, "has none"),
        ({"layer_gains": "1,1"}, "needs stacking space or wavelength"),
        ({"stacking": "wavelength", "layer_delays": "9,9"}, "needs stacking space,"),
        ({"stacking": "space", "layer_gains": "1"}, "give 2 numbers"),
        ({"stacking": "space", "layer_gains": "1,nan"}, "in layer 1, gain must be"),
        ({"stacking": "wavelength", "walk_off": -9}, "in layer 1, delay must be"),
    ],
)
def test_what_cannot_be_built_is_refused(changes, message):
    with pytest.raises(ll.InputError, match=message):
        fitted(**changes)
