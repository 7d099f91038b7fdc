"""A run knows its bench and its physics, and whether its training finished."""

import json
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
from lightloop.calibration.measure import measure
from lightloop.calibration.record import DEFAULT_RECORD, write_record
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop_sim.twin.model import Model

X, Y, X_TEST, Y_TEST = ll.load("mnist-sample", 400)
SMALL = {"nodes": 24, "epochs": 4, "batch": 16, "rate": 0.01, "progress": False}
COUPLED = {"delay": 100, "feedback_gain": 0.3, "adc_gain": 0.45, "adc_coupling": 300}
SERIES = ll.SeriesReservoir().read("narma10", 1500)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Hardware(Model):
    """A modelled bench that passes for a real one: it has no clock, and one load for all."""

    def __init__(self, optics):
        super().__init__(BOARDS["pynq-z2"], Calibration(1), optics=optics)
        self.load_id = "load"

    def clock(self):
        return None


def absorber(milliwatts):
    return milliwatts * np.exp(-3 / (1 + milliwatts))


def far_field(frames):
    return np.abs(np.fft.fft2(np.exp(2j * frames)))


def near_field(frames):
    return np.cos(2 * frames)


def noisy(function, share, seed):
    random = np.random.default_rng(seed)
    return lambda x: (y := function(x)) * (1 + share * random.normal(size=y.shape))


def test_the_command_predicts_on_the_bench_that_it_trained_on(lightloop):
    Path("bench.toml").write_text("".join(f"{key} = {v}\n" for key, v in COUPLED.items()))
    trained = lightloop(
        "train --limit 400 --nodes 24 --epochs 4 --batch 16 --optics bench.toml --out run"
    )
    Path("bench.toml").unlink()
    predictions = lightloop("predict run mnist-sample")["predictions"]
    assert (predictions[:400] == Y_TEST).mean() == trained["test_accuracy"] > 0.6
    assert "other physics" in lightloop("predict run mnist-sample --device ideal", 1)["error"]
    moved = lightloop("predict run mnist-sample --device ideal --transfer")["predictions"]
    assert (moved[:400] == Y_TEST).mean() < trained["test_accuracy"] - 0.1


@pytest.mark.parametrize(
    "bench", [{"optics": COUPLED}, {"device": "ideal"}], ids=["optics", "ideal"]
)
@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.ForwardForward, ll.SeriesReservoir])
def test_every_kind_opens_on_its_own_bench(kind, bench):
    if kind is ll.SeriesReservoir:
        net, x, answer = kind(nodes=24, **bench).fit(*list(SERIES)[:2]), SERIES.x_test, "predict"
    else:
        own = SMALL if kind is ll.DeepReservoir else {"transform": "loop", "epochs": 1}
        net, x, answer = kind(**own, **bench).fit(X[:100], Y[:100]), X_TEST[:16], "scores"
    net.save("run")
    found, expected = (getattr(each, answer)(x) for each in (ll.load_run("run"), net))
    np.testing.assert_array_equal(found, expected)


def test_a_run_from_hardware_opens_on_a_model_of_what_was_measured():
    net = ll.DeepReservoir(device=Hardware(COUPLED), **SMALL).fit(X, Y, out="run")
    assert ll.load_run("run").score(X_TEST, Y_TEST) > net.score(X_TEST, Y_TEST) - 0.03
    assert ll.load_run("run", Hardware(COUPLED)).score(X_TEST, Y_TEST) > 0.6
    with pytest.raises(ll.InputError, match="other physics"):
        ll.load_run("run", Hardware(COUPLED | {"feedback_gain": 0.9})).predict(X_TEST)


def test_a_record_is_not_applied_to_hardware_that_has_changed():
    write_record(DEFAULT_RECORD, (record := measure(Hardware(COUPLED)).record))
    for gain, is_applied in ((0.45, True), (0.3, False)):
        device = Hardware(COUPLED | {"adc_gain": gain})
        found = ll.DeepReservoir(device=device, **SMALL).fit(X[:16], Y[:16]).run.bench["record"]
        assert found["adc_gain"] == pytest.approx(gain, rel=0.02)
        assert (found == record.values()) == is_applied


@pytest.mark.parametrize(
    ("fitted", "moved"),
    [
        ({"device": "ideal"}, {"device": "model"}),
        ({"board": "red-pitaya", "snr_db": 200}, {"optics": {"delay": 101}}),
        ({"device": ll.Instrument(np.sin)}, {"device": ll.Instrument(lambda v: np.sin(1.1 * v))}),
    ],
)
def test_a_series_readout_is_moved_only_on_purpose(fitted, moved):
    x, y, x_test, _ = SERIES
    net = ll.SeriesReservoir(nodes=100, **fitted).fit(x, y, out="run")
    for other in (ll.load_run("run", **moved), net.set_params(**moved)):
        with pytest.raises(ll.InputError, match="other physics"):
            other.predict(x_test)
        assert len(other.set_params(transfer=True).predict(x_test)) == len(x_test)


def test_a_series_readout_bears_less_noise_and_no_other_change(lightloop):
    lightloop("train --data narma10 --limit 1500 --nodes 50 --out run")
    assert "noisier" in lightloop("predict run narma10 --snr-db 18", 1)["error"]
    with pytest.raises(ll.InputError, match="probe has changed"):
        ll.load_run("run", phase=1.3).predict(SERIES.x_test)
    quieter, own = (ll.load_run("run", **k).score(*list(SERIES)[2:]) for k in ({"snr_db": 30}, {}))
    assert quieter > own


def test_an_instrument_is_known_through_its_noise_and_its_unit():
    def instrument(function, seed):
        return ll.Instrument(noisy(function, 0.2, seed), drive_range=(0, 4))

    net = ll.DeepReservoir(device=instrument(absorber, 0), **SMALL).fit(X, Y, out="run")
    again = ll.load_run("run", instrument(lambda v: 1e3 * absorber(v), 1))
    assert again.score(X_TEST, Y_TEST) > net.score(X_TEST, Y_TEST) - 0.05
    with pytest.raises(ll.InputError, match=r"other physics.*transfer=True"):
        ll.load_run("run", instrument(np.cos, 2)).predict(X_TEST)
    moved = ll.load_run("run", instrument(np.cos, 2), transfer=True)
    assert (moved.predict(X_TEST) != again.predict(X_TEST)).mean() > 0.1


def test_a_transform_is_known_through_its_noise(lightloop):
    net = ll.ForwardForward(transform=noisy(far_field, 0.1, 0), epochs=1).fit(X, Y, out="run")
    again = ll.load_run("run", transform=noisy(far_field, 0.1, 1))
    assert again.score(X_TEST, Y_TEST) > net.score(X_TEST, Y_TEST) - 0.05
    for other in (near_field, lambda frames: far_field(frames)[:, ::2], lambda f: far_field(f / 2)):
        with pytest.raises(ll.InputError, match="other physics"):
            ll.load_run("run", transform=other).predict(X_TEST)
    line = "predict run mnist-sample --transform-function numpy:cos"
    assert "other physics" in lightloop(line, 1)["error"]


def stopped(kind, done, monkeypatch, x=X[:64], y=Y[:64], **keywords):
    def stop(net, out, checkpoint=kind._checkpoint):
        checkpoint(net, out)
        if len(net.run.history) == done:
            raise KeyboardInterrupt

    net = kind(**keywords)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kind, "_checkpoint", stop)
        net.fit(x, y, out="run", overwrite=True)
    return net


def test_a_run_resumes_only_through_its_own_instrument(monkeypatch):
    stopped(ll.DeepReservoir, 1, monkeypatch, device=ll.Instrument(np.tanh), **SMALL)
    with pytest.raises(ll.InputError, match="other physics"):
        ll.DeepReservoir(device=ll.Instrument(np.cos)).resume(X[:64], Y[:64], "run")
    assert len(json.loads(Path("run/run.json").read_text())["history"]) == 1


@pytest.mark.parametrize("epochs", [0, 1])
@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        (ll.DeepReservoir, SMALL),
        (ll.FloatNetwork, SMALL),
        (ll.ForwardForward, {"transform": "none"}),
        (
            ll.SeriesReservoir,
            {"nodes": 8, "rule": "learned", "x": SERIES.x_train, "y": SERIES.y_train},
        ),
    ],
)
def test_an_unfinished_run_does_not_pass_as_finished(
    kind, keywords, epochs, monkeypatch, lightloop
):
    net, x = stopped(kind, epochs, monkeypatch, **keywords), keywords.get("x", X[:8])
    for each in (net, ll.load_run("run")):
        with pytest.raises(ll.InputError, match=f"unfinished, with {epochs} epochs done; resume"):
            each.predict(x)
    np.savez("x", x=x)
    assert "unfinished" in lightloop("predict run x.npz", 1)["error"]
    has_a_readout = bool(epochs) and kind in (ll.DeepReservoir, ll.FloatNetwork)
    report = lightloop("predict run x.npz --unfinished", int(not has_a_readout))
    assert report["finished_training"] is False if has_a_readout else "resume" in report["error"]
