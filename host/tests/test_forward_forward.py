"""`ForwardForward`, from arrays to predictions, and its commands."""

import json

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import lightloop as ll
from lightloop.cli import main
from lightloop.forward_forward.readout import fit_readout
from lightloop.studies import forward_forward
from lightloop.training import estimator
from lightloop.training.ridge import linear

DIGITS = ll.load("mnist-sample")
X, Y = DIGITS.x_train[:200, 4:24, 4:24], DIGITS.y_train[:200]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(estimator, "draw_curve", lambda folder, run: None)


def network(**settings):
    return ll.ForwardForward(**{"epochs": 2, "pool": 2, "progress": False} | settings)


def speckle(frames):
    return np.abs(np.fft.fft2(np.exp(1j * frames)))


class Counter:
    def __init__(self):
        self.frames = []

    def __call__(self, frames):
        self.frames += list(frames.copy())
        return np.sin(frames)


def test_the_papers_network_beats_a_readout_of_the_pixels():
    x, y = DIGITS.x_train[:1000], DIGITS.y_train[:1000]
    net = ll.ForwardForward(progress=False).fit(x, y)
    pixels = RidgeClassifier(100).fit(x.reshape(1000, -1) / 255, y)
    control = pixels.score(DIGITS.x_test.reshape(1000, -1) / 255, DIGITS.y_test)
    assert net.score(DIGITS.x_test, DIGITS.y_test) > control + 0.05
    assert net.size()[0] == 24_638


@pytest.mark.parametrize("goodness", ["threshold", "difference", "classes"])
def test_each_layer_learns_its_own_task(goodness):
    net = ll.ForwardForward(
        layer="dense", nodes=127, goodness=goodness, transform="loop", epochs=20, rate=0.01
    )
    history = net.fit(DIGITS.x_train[:600], DIGITS.y_train[:600]).run.history
    assert min(history[19].train_accuracy, history[39].train_accuracy) > 0.8
    assert net.score(DIGITS.x_test, DIGITS.y_test) > 0.7


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize(("goodness", "variants"), [("threshold", 2), ("classes", 0)])
def test_each_variant_crosses_the_physics_once_for_each_layer(epochs, goodness, variants):
    counter, kernels = Counter(), 10 if goodness == "classes" else 1
    net = network(transform=counter, layers=3, epochs=epochs, goodness=goodness, validation=0.1)
    net.fit(X, Y)
    # One sample goes first, to find the sizes. After the last layer, only neutral ones are needed.
    # The probe's eight go before training and after it.
    assert len(counter.frames) == kernels * (3 + 2 * 8 + 3 * 200 + 2 * variants * 180)
    assert min(f.min() for f in counter.frames) >= 0 and max(f.max() for f in counter.frames) <= 1
    counter.frames.clear()
    net.predict(X[:7])
    assert len(counter.frames) == kernels * 3 * 7


def test_the_readout_trains_on_what_prediction_sees():
    counter = Counter()
    net = network(transform=counter, layers=1).fit(X, Y)
    trained, counter.frames = counter.frames[1 + 8 : -8], []  # without the trial and the probes
    net.predict(X)
    np.testing.assert_array_equal(counter.frames, trained)


@pytest.mark.parametrize("layer", ["conv", "dense"])
def test_labels_that_mean_nothing_cannot_be_predicted(layer):
    """A label that leaked into the held-out samples' features would be read back at once."""
    labels = np.random.default_rng(0).integers(10, size=200)
    net = ll.ForwardForward(layer=layer, transform="none", validation=0.5, progress=False)
    assert net.fit(X, labels).run.history[-1].validation_accuracy < 0.25


def test_the_readout_is_scikit_learns_at_the_strength_that_validation_chose():
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = (0.3 * random.normal(size=(3, 150))[y] + random.normal(size=(300, 150))).astype(np.float32)
    readout = fit_readout([x], y, 3, np.arange(200), np.arange(200, 300))
    assert 0 < readout.chosen < len(readout.trials) - 1
    for strength, training, validation in readout.trials:
        reference = RidgeClassifier(strength).fit(x[:200].astype(float), y[:200])
        assert training == pytest.approx(reference.score(x[:200], y[:200]))
        assert validation == pytest.approx(reference.score(x[200:], y[200:]))
    reference = RidgeClassifier(readout.trials[readout.chosen, 0]).fit(x[:200], y[:200])
    expected = reference.decision_function(x)
    np.testing.assert_allclose(2 * linear(x, readout.weights) - 1, expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(6,), (40, 3), (17, 19), (16, 16, 3)])
@pytest.mark.parametrize("preset", [None, "best"])
def test_shapes_and_string_labels(shape, preset):
    random, y = np.random.default_rng(0), np.arange(240) % 3
    x = 1e4 * (random.normal(size=(3, *shape))[y] + 0.2 * random.normal(size=(240, *shape)))
    names = np.array(["a", "b", "c"])[y]
    small = {"nodes": 6} if preset and len(shape) > 1 else {}
    net = ll.ForwardForward(preset=preset, epochs=1, progress=False, **small)
    assert net.fit(x[:200], names[:200]).score(x[200:], names[200:]) > 0.95


@pytest.mark.parametrize("shape", [(1,), (16, 16)])
def test_classes_that_differ_only_in_level_are_told_apart(shape):
    y = np.arange(240) % 3
    x = (y + 0.1 * np.random.default_rng(0).normal(size=(*shape, 240))).T
    assert ll.ForwardForward(progress=False).fit(x[:200], y[:200]).score(x[200:], y[200:]) > 0.95


@pytest.mark.parametrize("transform", ["fibre", "loop", "none"])
def test_a_saved_run_predicts_alike(transform, tmp_path):
    net = network(transform=transform).fit(X, Y)
    net.save(tmp_path)
    np.testing.assert_array_equal(ll.load_run(tmp_path).scores(X), net.scores(X))
    if transform != "loop":
        with pytest.raises(ll.InputError, match="has no snr_db"):
            ll.load_run(tmp_path, snr_db=3)
    assert ll.load_run(tmp_path).fit(X, Y).run.weights_sha256 == net.run.weights_sha256


@pytest.mark.parametrize("stop_after", [1, 2, 3, 5])
def test_a_resumed_run_ends_as_an_unbroken_one(stop_after, tmp_path, monkeypatch):
    whole, write = network().fit(X, Y).run, estimator.write_run

    def write_and_stop(folder, run):
        write(folder, run)
        if len(run.history) == stop_after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(estimator, "write_run", write_and_stop)
        network().fit(X, Y, out=tmp_path)
    if stop_after < 5:
        with pytest.raises(ll.InputError, match="resume it"):
            ll.load_run(tmp_path).predict(X)
    resumed = network().resume(X, Y, tmp_path).run
    assert (resumed.weights_sha256, len(resumed.history)) == (whole.weights_sha256, 5)


def test_a_run_never_imports_the_function_that_it_names(tmp_path):
    network(transform=speckle).fit(X, Y, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    record["settings"]["transform_function"] = "numpy:sin"
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(ll.InputError, match="needs your function"):
        ll.load_run(tmp_path).predict(X)
    assert ll.load_run(tmp_path, transform=speckle).score(X, Y) > 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": 4}, "must be odd"),
        ({"layer": "dense"}, "for conv layers"),
        ({"layers": 6}, "too small"),
        ({"goodness": "difference", "threshold": 9}, "leave it out"),
        ({"transform": "none", "optics": {"delay": 9}}, "no device or bench"),
        ({"validation": 0}, "held out"),
        ({"nodes": 200}, "the most is 16,384"),
        ({"transform": "fibre", "device": "ideal"}, "uses no device"),
        ({"transform": "none", "depth": 1}, "leave it out"),
        ({"transform": "fibre", "snr_db": 10}, "leave it out"),
        ({"transform": "loop", "pulse_energy": 0}, "leave it out"),
        ({"transform": "function"}, "needs your function"),
        ({"transform": lambda frames: frames[:0]}, "a real picture"),
        ({"transform": lambda frames: frames * 1j}, "a real picture"),
        ({"transform": lambda frames: frames * np.nan}, "finite values"),
        ({"transform": lambda frames: 1 / 0}, "raised ZeroDivisionError"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_written(settings, message, tmp_path):
    with pytest.raises(ll.LightloopError, match=message):
        network(**settings).fit(X, Y, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("board", "loop"),
    [("pynq-z2", "emulated"), pytest.param("red-pitaya", "optical", marks=pytest.mark.slow)],
)
def test_rtl_and_model_give_the_same_weights(board, loop):
    def trained(device):
        quick = {} if loop == "emulated" else {"settle": 2}
        with network(transform="loop", device=device, board=board, loop=loop, **quick) as net:
            return net.fit(X[:40], Y[:40]).run.weights_sha256, net.scores(X[40:50]).tolist()

    assert trained("rtl") == trained("model")


def test_the_commands_train_and_predict_through_a_named_function(tmp_path, capsys):
    function, run = ["--transform-function", "numpy:sin"], str(tmp_path)
    options = ["--rule", "ff", "--limit", "200", "--pool", "2", "--out", run, "--json"]
    assert main(["train", *options, *function]) == 0
    accuracy = json.loads(capsys.readouterr().out)["test_accuracy"]
    assert main(["predict", run, "mnist-sample", "--json", *function]) == 0
    predictions = json.loads(capsys.readouterr().out)["predictions"]
    assert accuracy == np.mean(predictions[:200] == DIGITS.y_test[:200]) > 0.3


@pytest.mark.slow
def test_the_study_has_the_papers_parameter_counts(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(forward_forward, "SEEDS", 1)
    options = ["--limit", "100", "--out", str(tmp_path), "--json"]
    assert main(["reproduce", "forward-forward", *options]) == 0
    rows = json.loads(capsys.readouterr().out)
    counts = [rows[name]["parameters"] for name in ("backprop", "digital", "optical", "lenet")]
    assert counts == [14_398, 26_712, 24_638, 61_706]
    assert min(row["test_accuracy"] for row in rows.values()) > 0.15
    assert (tmp_path / "forward-forward.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_bench_reports_both_sides(capsys):
    assert main(["bench", "forward-forward", "--seconds", "0.01", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["training"].keys() == report["whole_run"].keys() == {"lightloop", "torch_float32"}
