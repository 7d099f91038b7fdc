"""Every setting has an effect, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.sweep import sweep
from lightloop.torch import DelayReservoir
from lightloop_sim.twin.model import Model

X, Y, X_TEST, Y_TEST = DIGITS = ll.load("mnist-sample", 200)
SERIES = np.random.default_rng(0).normal(size=(2, 400))
OPTICS = {"delay": 36, "feedback_gain": 0.3}
TRAIN = "train --limit 48 --epochs 1"

ON_A_DEVICE = {
    "reservoir": lambda **given: ll.DeepReservoir(nodes=8, epochs=1, **given).fit(X[:16], Y[:16]),
    "series": lambda **given: ll.SeriesReservoir(nodes=8, **given).fit(*SERIES),
    "ff": lambda **given: ll.ForwardForward(transform="loop", **given).fit(X[:40], Y[:40]),
    "module": lambda **given: DelayReservoir(4, 4, 2, nodes=8, **given),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_model():
    return Model(BOARDS["pynq-z2"], Calibration(9))


@pytest.mark.parametrize("entry", ON_A_DEVICE)
@pytest.mark.parametrize(
    ("bench", "ignored"),
    [
        ({"device": "ideal"}, {"snr_db": 10, "hold": 3, "wrap": False, "board": "red-pitaya"}),
        ({"loop": "emulated"}, {"snr_db": 10, "hold": 3, "average": True, "settle": 2}),
        ({"device": ll.Instrument(np.sin)}, {"snr_db": 10, "wrap": False}),
        ({"device": open_model()}, {"snr_db": 10, "board": "red-pitaya"}),
        ({}, {"average": True, "actuator": "dac", "settling": 1, "drive_limit": 0.5}),
        ({}, {"set_bias": print}),
        ({"optics": OPTICS}, {"gain": 0.8, "delay": 50}),
        ({"optics": OPTICS, "actuator": "dac"}, {"set_bias": print}),
    ],
)
def test_what_a_bench_would_ignore_is_refused(entry, bench, ignored):
    for name, value in ignored.items():
        with pytest.raises(ll.InputError, match=f"{name} .*would have no effect"):
            ON_A_DEVICE[entry](**bench, **{name: value})


@pytest.mark.parametrize(
    ("entry", "choice", "ignored"),
    [
        ("reservoir", {"rule": "readout"}, {"g": "physical", "g_shape": "sine", "g_phase": 1}),
        ("reservoir", {"rule": "readout"}, {"angles": True, "first_rate": 0.5, "deep_rate": 0.5}),
        ("reservoir", {"layers": 1}, {"merge": True, "deep_rate": 0.5}),
        ("series", {}, {"epochs": 3, "batch": 8, "rate": 0.1, "decay": 1, "g": "physical"}),
        ("series", {"solver": "adamw"}, {"penalty": 0.1}),
    ],
)
def test_what_a_rule_would_ignore_is_refused(entry, choice, ignored, lightloop):
    data = TRAIN if entry == "reservoir" else "train --data narma10 --limit 400 --nodes 8"
    for name, value in ignored.items():
        with pytest.raises(ll.InputError, match=f"{name} would have no effect"):
            ON_A_DEVICE[entry](**choice, **{name: value})
        Path("c.json").write_text(json.dumps(choice | {name: value}))
        assert "no effect" in lightloop(f"{data} --config c.json", 1)["error"]


def test_snr_db_sets_the_noise_of_an_optics_file(lightloop):
    Path("bench.toml").write_text("delay = 36\nsnr_db = 24\nfeedback_gain = 0.3\nadc_gain = 0.4\n")
    report = lightloop(f"{TRAIN} --nodes 8 --optics bench.toml --snr-db 8 --out run")
    assert report["bench"]["record"]["snr_db"] == pytest.approx(8, abs=1)
    loaded = ll.load_run("run")
    assert loaded.score(X_TEST[:48], Y_TEST[:48]) == report["test_accuracy"]
    fixed = {"nodes": 8, "epochs": 4, "batch": 16, "rate": 0.01, "workers": 1}
    loud, quiet = sweep(
        {"snr_db": [3, 30]}, "s", data=DIGITS, optics=OPTICS | {"adc_gain": 0.3}, **fixed
    ).trials
    assert loud.test["accuracy"] < quiet.test["accuracy"] - 0.05


def test_loading_refuses_changes_that_prediction_would_ignore(lightloop):
    lightloop(f"{TRAIN} --nodes 8 --board red-pitaya --snr-db 30 --out run")
    for change in ({"epochs": 5}, {"g_shape": "sine"}, {"nodes": 9}):
        with pytest.raises(ll.InputError, match="saved weights need"):
            ll.load_run("run", **change)
    assert (
        "no effect" in lightloop("predict run mnist-sample --device ideal --snr-db 3", 1)["error"]
    )
    assert lightloop("predict run mnist-sample --device ideal")["predictions"]


@pytest.mark.parametrize("option", ["--preset best", "--nodes 12", "--feed rows"])
def test_options_over_a_runs_settings_derive_the_rest_again(option, lightloop):
    first = lightloop(f"{TRAIN} --layers 3 --out a")
    Path("report.json").write_text(json.dumps(first))
    expected = lightloop(f"{TRAIN} --layers 3 {option}")["weights_sha256"]
    for config in ("a/run.json", "report.json"):
        assert (
            lightloop(f"train --limit 48 --config {config} {option}")["weights_sha256"] == expected
        )
    Path("c.json").write_text(json.dumps(first["settings"]))
    assert "run.json" in lightloop(f"train --limit 48 --config c.json {option}", 1)["error"]


def test_a_sweep_cannot_vary_the_nodes_under_a_derived_delay(lightloop):
    Path("c.json").write_text(json.dumps(lightloop(f"{TRAIN} --nodes 8")["settings"]))
    assert "derived" in lightloop("sweep --config c.json --vary nodes=4,6 --out s", 1)["error"]


@pytest.mark.parametrize(
    ("options", "bench"),
    [
        ("--epochs 1 --preset paper --nodes 8 --rule readout", ""),
        ("--epochs 1 --nodes 8 --board rfsoc4x2 --loop emulated", ""),
        ("--epochs 1 --nodes 8", "--device ideal"),
        ("--epochs 1 --nodes 8 --stacking space --layer-gains 0.5,0.2 --g-series 0,1,1", ""),
        ("--epochs 1 --rule ff", ""),
        ("--epochs 1 --network mesh --nodes 16", ""),
        ("--nodes 8", "--data narma10"),
    ],
)
def test_a_runs_settings_and_its_record_both_train_it_again(options, bench, lightloop):
    first = lightloop(f"train --limit 200 {options} {bench} --out a")
    Path("c.json").write_text(json.dumps(first["settings"]))
    for config in ("c.json", "a/run.json"):
        again = lightloop(f"train --limit 200 {bench} --config {config}")
        assert again["weights_sha256"] == first["weights_sha256"]


@pytest.mark.parametrize(
    "kind",
    [
        ll.DeepReservoir,
        ll.SeriesReservoir,
        ll.ForwardForward,
        ll.FloatNetwork,
        ll.DiffractiveNetwork,
    ],
)
def test_assigning_a_setting_is_refused(kind):
    with pytest.raises(ll.InputError, match="assigning to layers would have no effect"):
        kind().layers = 3
