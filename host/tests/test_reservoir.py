"""`DeepReservoir`, from arrays to predictions."""

import tracemalloc

import numpy as np
import pytest

import lightloop as ll
from lightloop.calibration import session
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop_sim.twin.model import Model

DIGITS = ll.load("mnist-sample")


def reservoir(**settings):
    return ll.DeepReservoir(**{"nodes": 24, "epochs": 6, "batch": 16, "progress": False} | settings)


def blobs(shape=(6,)):
    """Three classes that lie well apart."""
    random = np.random.default_rng(0)
    y = np.arange(240) % 3
    return random.normal(size=(3, *shape))[y] + 0.2 * random.normal(size=(240, *shape)), y


def test_training_the_masks_beats_training_the_readout_alone():
    def accuracy(rule):
        net = reservoir(rule=rule, feed="rows", nodes=32, batch=128, epochs=8)
        return net.fit(DIGITS.x_train, DIGITS.y_train).score(DIGITS.x_test, DIGITS.y_test)

    control = accuracy("readout")
    assert accuracy("learned") > control + 0.02
    assert accuracy("random") > control + 0.01


def test_the_default_network_learns_the_sample():
    net = ll.DeepReservoir(epochs=6).fit(DIGITS.x_train, DIGITS.y_train)
    assert net.score(DIGITS.x_test, DIGITS.y_test) > 0.96


@pytest.mark.parametrize("shape", [(6,), (5, 3), (40, 1), (17, 19), (16, 16, 3), (3, 16, 16)])
def test_shapes(shape):
    x, y = blobs(shape)
    assert reservoir().fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.95


@pytest.mark.parametrize(
    "settings",
    [
        {"device": "ideal"},
        {"loop": "digital"},
        {"loop": "emulated", "g": "physical"},
        {"board": "rfsoc4x2", "average": True},
        {"board": "red-pitaya", "wrap": False, "delay": 6, "group": 3, "validation": 0},
    ],
)
def test_benches(settings):
    x, y = blobs((5, 3))
    assert reservoir(**settings).fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.95


def test_the_units_of_the_input_do_not_matter():
    x, y = blobs()
    x[:, 0] = 5
    plain = reservoir().fit(x, y)
    scaled = reservoir().fit(x * 2.0 ** np.array([0, -900, -40, 0, 40, 900]), y)
    assert scaled.run.weights_sha256 == plain.run.weights_sha256
    assert reservoir().fit(x + 1e9, y).score(x + 1e9, y) > 0.95


def test_channels_first_and_last_train_alike():
    x, y = blobs((3, 16, 17))
    first, last = (reservoir(epochs=1).fit(each, y) for each in (x, np.moveaxis(x, 1, 3)))
    assert first.run.weights_sha256 == last.run.weights_sha256


@pytest.mark.parametrize(
    "names", [[-7, 10**12, 3], [0.5, 1550.0, -1.0], ["on", "off", "über"], [True, False, False]]
)
@pytest.mark.parametrize("dtype", [None, object])
def test_labels_come_back_as_given(tmp_path, names, dtype):
    x, y = blobs()
    labels = np.array(names, dtype)[y]
    reservoir().fit(x.tolist(), labels).save(tmp_path)
    assert ll.DeepReservoir.load(tmp_path).predict(x).tolist() == labels.tolist()


def test_scores_do_not_depend_on_the_batch_or_on_later_samples(tmp_path):
    x, y = blobs((5, 3))
    net = reservoir(batch=20).fit(x, y, out=tmp_path)
    scores = net.scores(x)
    for batch in (1, 13, 1000):
        assert (ll.DeepReservoir.load(tmp_path, batch=batch).scores(x) == scores).all()
    assert (net.scores(x[:37]) == scores[:37]).all()


def test_memory_stays_near_one_byte_a_pixel():
    x, y = np.tile(DIGITS.x_train, (4, 1, 1)), np.tile(DIGITS.y_train, 4)
    net = reservoir(nodes=8, layers=1, batch=128, epochs=1).fit(x[:200], y[:200])
    tracemalloc.start()
    net.fit(x, y).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes


def test_an_open_device_sets_the_loop_and_stays_open():
    class Watched(Model):
        def close(self):
            raise AssertionError("closed by a borrower")

    device = Watched(BOARDS["red-pitaya"], Calibration(60, feedback_gain=0.5, snr_db=30))
    with reservoir(device=device, hold=2).fit(*blobs()) as net:
        chosen = net.run.settings
    assert (chosen.delay, chosen.gain, chosen.snr_db, chosen.board) == (30, 0.5, 30, "red-pitaya")


def test_a_device_without_optics_emulates_the_loop(monkeypatch):
    class Bare(Model):
        has_optics = False

    monkeypatch.setattr(session, "open_device", lambda name, *bench: Bare(*bench[:2]))
    assert reservoir().fit(*blobs()).run.settings.loop == "emulated"
    with pytest.raises(ll.InputError, match="no converters"):
        reservoir(loop="optical").fit(*blobs())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"node": 5}, "unknown setting 'node'; use nodes"),
        ({"nodes": 0}, "nodes must be a whole number from 1 to 32768, not 0"),
        ({"nodes": "5"}, "nodes must be"),
        ({"layers": 2.5}, "layers must be"),
        ({"epochs": True}, "epochs must be"),
        ({"rate": float("nan")}, "rate must be"),
        ({"wrap": "no"}, "wrap must be true or false"),
        ({"rule": "bp"}, "one of learned, random, adfa, local"),
        ({"nodes": 30_000}, "weights, and the most is"),
        ({"device": "gpu"}, "unknown device"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ll.InputError, match=cause):
        reservoir(**settings).fit(*blobs())


def test_misuse_is_named():
    (x, y), net = blobs(), reservoir(nodes=np.int64(8), epochs=1)
    for cause, call in {
        "not trained": lambda: net.predict(x),
        "at least two classes": lambda: net.fit(x, y * 0),
        "not measurements": lambda: net.fit(x, x[:, 0]),
        "every training sample is the same": lambda: net.fit(x * 0, y),
        "differ in size": lambda: net.fit([[1, 2], [3]], [0, 1]),
        "none missing": lambda: net.fit(x, [None, *y[1:]]),
        "differ in size or kind": lambda: net.fit(x[:3], np.array(["a", "b", np.nan], object)),
        r"takes \(samples, 6\)": lambda: net.fit(x, y).predict(x[:, :5]),
        "strings": lambda: net.score(x, y.astype(str)),
    }.items():
        with pytest.raises(ll.InputError, match=cause):
            call()


def test_a_refused_fit_keeps_the_weights_and_advises_a_batch_that_works():
    x, y = np.random.default_rng(0).normal(size=(8, 2000, 2)), np.arange(8) % 2
    net = ll.DeepReservoir(nodes=2, epochs=1, batch=128).fit(x[:, :5], y)
    before = net.scores(x[:, :5])
    with pytest.raises(ll.InputError, match="at most 65"):
        net.fit(x, y)
    assert (net.scores(x[:, :5]) == before).all()
    assert ll.DeepReservoir(nodes=2, epochs=1, batch=65).fit(x, y).run.finished


@pytest.mark.parametrize("shape", [(32, 32), (64, 48, 3), (16, 16)])
def test_the_best_preset_suits_other_sizes_and_survives_saving(shape, tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (8, *shape)), np.arange(8) % 2
    net = ll.DeepReservoir(preset="best", nodes=2, epochs=1).fit(x, y, out=tmp_path)
    assert (ll.DeepReservoir.load(tmp_path).scores(x) == net.scores(x)).all()
    with pytest.raises(ll.InputError, match="saved weights need whiten"):
        ll.DeepReservoir.load(tmp_path, whiten=0)
    with pytest.raises(ll.InputError, match="same unit and bit depth"):
        net.predict(x * 257)
