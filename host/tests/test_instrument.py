"""A lab's own function in place of the loop."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
from lightloop.contract.boards import BOARDS
from lightloop.contract.formats import STATE_UNIT
from lightloop.device.calibration import Calibration
from lightloop.device.instrument import Instrument
from lightloop.device.interface import Buffer, open_device
from lightloop.device.operations import Estimate, Loop, Stream

DOCS = Path(__file__).parents[2] / "docs"
BOXES = runpy.run_path(str(DOCS / "examples/black_boxes.py"))["BOXES"]
DATA, FEW = ll.load("mnist-sample"), ll.load("mnist-sample", 64)
SMALL = {"nodes": 32, "patch": 14, "stride": 7, "progress": False}
UNIT = STATE_UNIT * 128


def fit(device, data=FEW, out=None, **settings):
    net = ll.DeepReservoir(device=device, **SMALL | {"epochs": 3} | settings)
    return net.fit(data.x_train, data.y_train, out=out)


def states_and_g(device, drive, loop, phase):
    """For a drive of (sequences, steps, nodes), in 256ths of a turn."""
    buffers = dict.fromkeys("dsg", Buffer((drive[..., 0].size, drive.shape[2]), 8))
    *signals, table = device.allocate(buffers | {"table": Buffer((1024,), 8)}).values()
    sent, states, g = (signal.reshape(len(drive), -1) for signal in signals)
    device.write(sent, drive.reshape(sent.shape))
    device.write(table, UNIT * np.cos(np.arange(1024) * math.tau / 1024))
    estimate = Estimate(sent, states, g, loop, phase + math.pi / 2, table, drive.shape[-1])
    device.run([Stream(sent, states, loop, phase, nodes=drive.shape[-1]), estimate])
    return np.reshape(device.read(states, g), (2, *drive.shape)) / UNIT


def test_the_example_is_short_is_in_the_manual_and_learns(tmp_path, monkeypatch, capsys):
    example = DOCS / "examples/own_instrument.py"
    assert len(example.read_text().splitlines()) < 30
    assert example.read_text() in (DOCS / "own-hardware.md").read_text()
    monkeypatch.chdir(tmp_path)
    for _ in ("train", "resume"):
        runpy.run_path(str(example))
    first, again = map(float, capsys.readouterr().out.split())
    assert first == again > 0.9


@pytest.mark.parametrize("name", BOXES)
def test_a_black_box_trains_to_well_under_the_controls_error(name):
    respond, *ranges = BOXES[name]

    def error(rule):
        settings = {"rule": rule, "epochs": 6, "rate": 0.02, "validation": 0.2}
        nets = (fit(Instrument(respond, span), DATA, **settings) for span in ranges)
        return min(1 - net.run.history[-1].validation_accuracy for net in nets)

    assert error("learned") < 0.7 * error("readout")


@pytest.mark.parametrize("g", ["estimated", "physical"])
@pytest.mark.parametrize("rule", ["learned", "random"])
def test_a_cosine_learns_as_on_the_ideal_device(rule, g):
    own = fit(Instrument(np.cos, periodic=True), rule=rule, g=g, loop="digital")
    ideal = fit("ideal", rule=rule, g=g, loop="digital")
    assert own.scores(FEW.x_test) == pytest.approx(ideal.scores(FEW.x_test), abs=0.01)


@pytest.mark.parametrize("delay", [5, 6, 13, 99])
def test_a_digital_loop_feeds_back_as_the_ideal_device_does(delay):
    drive = np.random.default_rng(delay).uniform(-300, 300, (3, 7, 5))
    loop = Loop("digital", delay, 0.6, 8, 8)
    ideal = open_device("ideal", BOARDS["pynq-z2"], Calibration(delay))
    expected = states_and_g(ideal, drive, loop, math.pi / 2 + 0.1)
    # The ideal loop starts in the dark too.
    found = states_and_g(Instrument(np.cos, periodic=True), drive, loop, math.pi / 2 + 0.1)
    assert found == pytest.approx(expected, abs=0.03)


def test_g_is_each_nodes_own_slope_despite_noise_and_crosstalk():
    random, gains = np.random.default_rng(0), np.array([3e-9, -1e-9, 0, 2e-9])

    def camera(x):
        light = np.tanh(x) + 0.1 * np.roll(x, 1, axis=2) + random.normal(0, 0.05, x.shape)
        return 7 + gains * light

    drive = random.uniform(-110, 110, (2, 200, 4))
    _, g = states_and_g(Instrument(camera, (-3, 3)), drive, Loop("optical", 1, 0, 8, 8), 0)
    slope = np.sign(gains) / np.cosh(drive * 3 / 128) ** 2
    assert not g[..., 2].any()
    assert np.corrcoef(g.ravel(), slope.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e-9, 1e-6), (3e4, -1e5), (1e200, 0)])
def test_the_outputs_unit_changes_nothing(scale, offset):
    plain, scaled = fit(Instrument(np.tanh)), fit(Instrument(lambda x: scale * np.tanh(x) + offset))
    assert scaled.scores(FEW.x_test) == pytest.approx(plain.scores(FEW.x_test), abs=1e-4)


def test_the_drive_stays_in_range_and_integers_may_come_back():
    seen = []

    def slm(levels):
        seen.append((levels.min(), levels.max(), levels.shape[2]))
        counts = (levels * 6e4).astype(np.uint16)
        levels[...] = np.nan  # the drive is the function's to spoil
        return counts

    fit(Instrument(slm, (0.1, 0.7)), rate=1.0)
    assert seen[-2] == (0.1, 0.7, 32)  # the last is the probe
    assert all(0.1 <= low <= high <= 0.7 for low, high, _ in seen)


def time_out(x):
    raise TimeoutError("VI_ERROR_TMO")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (time_out, "raised TimeoutError: VI_ERROR_TMO"),
        (lambda x: x[..., 1:], r"returned shape \(\d+, \d+, 31\) for a drive of shape"),
        (lambda x: np.where(x == x.max(), np.nan, x), r"returned NaN or infinity, first at \["),
        (lambda x: None, "returned None"),
        (lambda x: x * 1j, "returned complex128 values"),
        (lambda x: [[1], [1, 2]], "returned no array"),
    ],
)
def test_a_fault_is_named_and_the_run_resumes_to_the_same_weights(tmp_path, fault, message):
    def flaky(x):
        broken = (tmp_path / "run.json").exists() and ll.load_run(tmp_path).run.history
        return fault(x) if broken else np.tanh(x)

    with pytest.raises(ll.DeviceError, match=f"the instrument flaky {message}.*resume"):
        fit(Instrument(flaky), out=tmp_path)
    net = ll.DeepReservoir(device=Instrument(np.tanh), progress=False)
    net.resume(FEW.x_train, FEW.y_train, tmp_path)
    assert net.run.weights_sha256 == fit(Instrument(np.tanh)).run.weights_sha256


def test_a_response_out_of_step_is_named_but_still_suits_the_readout():
    late = Instrument(lambda x: np.roll(np.tanh(x), 3, axis=2))
    with pytest.raises(ll.DeviceError, match=r"explains only \d% .*align"):
        fit(late)
    assert fit(late, rule="readout", epochs=20, rate=0.03).run.history[-1].train_accuracy > 0.8


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((np.ones_like,), {}, "does not change with its drive"),
        (("GPIB::1",), {}, "a function of the drive"),
        ((np.tanh, (1, 1)), {}, "low then high"),
        ((np.tanh, 5), {}, "low then high"),
        ((np.tanh, (0, math.inf)), {}, "low then high"),
        ((np.tanh,), {"loop": "emulated"}, "bypass the instrument"),
        ((np.tanh,), {"loop": "digital", "delay": 31}, "at least the 32 nodes"),
    ],
)
def test_what_cannot_work_is_refused(arguments, settings, message):
    with pytest.raises(ll.LightloopError, match=message):
        fit(Instrument(*arguments), **settings)
