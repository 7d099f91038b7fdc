"""Time series and tables on the command line, and on the simulated gateware."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import lightloop as ll
from host.tests.sshd import running_sshd
from lightloop.cli import main
from lightloop.series.benchmarks import channel_equalisation
from lightloop_sim.twin.model import Model

SMALL = "--nodes 64 --device ideal"
DRIVE, MONITOR = np.random.default_rng(0).normal(size=(2, 1000))
OUT = (np.roll(DRIVE, 1) * 20).round() / 64  # some 120 levels, as from an 8-bit scope
TABLE = pd.DataFrame({"time": np.arange(1000) / 1e6, "drive": DRIVE, "out": OUT, "mon": MONITOR})


def test_a_benchmark_brings_its_settings_and_its_baseline(lightloop):
    trained = lightloop(f"train --data channel-equalisation:12 --limit 2000 {SMALL} --out run")
    assert (trained["settings"]["gain"], trained["settings"]["nodes"]) == (0.7, 64)
    assert 0.03 < trained["test_symbol_error_rate"] < 0.2
    assert {"test_linear_symbol_error_rate", "validation_symbol_error_rate"} < trained.keys()
    Path("again.json").write_text(json.dumps(trained["settings"]))
    again = "train --data channel-equalisation:12 --limit 2000 --config again.json --device ideal"
    assert lightloop(again)["weights_sha256"] == trained["weights_sha256"]


def test_a_scope_trace_is_split_by_time_and_predicted_by_column_name(lightloop):
    TABLE.to_csv("scope.csv", index=False)
    trained = lightloop(f"train --data scope.csv --target out --task regression {SMALL} --out run")
    x = np.c_[DRIVE, MONITOR]
    net = ll.SeriesReservoir(nodes=64, device="ideal").fit(x[:800], OUT[:800])
    assert trained["weights_sha256"] == net.run.weights_sha256
    assert trained["test_nmse"] == net.evaluate(x[800:], OUT[800:])["nmse"] < 0.01
    TABLE[["mon", "drive"]].to_csv("new.csv", index=False)
    for name in "scope.csv", "new.csv":
        predictions = lightloop(f"predict run {name}")["predictions"]
        assert predictions == net.predict(x).tolist()


def test_a_classifier_picks_its_columns_by_name_too(lightloop):
    table = TABLE.assign(out=np.where(DRIVE > 0, "up", "down"))
    table.to_csv("table.csv", index=False)
    table[["mon", "drive"]].to_csv("new.csv", index=False)
    lightloop("train --data table.csv --target out --nodes 16 --epochs 10 --out run")
    for name in "table.csv", "new.csv":
        assert np.mean(lightloop(f"predict run {name}")["predictions"] == table.out) > 0.9


@pytest.mark.parametrize("kind", [ll.DeepReservoir, ll.SeriesReservoir])
def test_a_network_from_a_data_frame_picks_its_columns_from_a_table(lightloop, kind):
    TABLE.to_csv("scope.csv", index=False)
    x = TABLE[["mon", "drive"]]
    net = kind(nodes=16).fit(x, np.sign(DRIVE), out="run")
    assert lightloop("predict run scope.csv")["predictions"] == net.predict(x).tolist()
    assert "give its --data" in lightloop("train --resume run", 1)["error"]


def test_matlab_sequences_keep_a_target_for_each_step(lightloop):
    arrays = {"x": np.c_[DRIVE, MONITOR].reshape(10, 100, 2), "y": OUT.reshape(10, 100)}
    np.savez("shots.npz", **arrays)
    savemat("shots.mat", arrays)
    line = f"train --task regression {SMALL} --data shots"
    assert lightloop(f"{line}.mat")["test_nmse"] == lightloop(f"{line}.npz")["test_nmse"] < 0.01


def test_a_series_that_is_asked_for_wrongly_names_the_remedy(lightloop):
    np.savez("sorted.npz", x=DRIVE, y=np.repeat(list("abcde"), 200))
    for options, remedy in {
        "": "add --task classification",
        "--washout 5": "add --task",
        "--task classification": "most of the test steps",
    }.items():
        assert remedy in lightloop(f"train --data sorted.npz {options}", 1)["error"]
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["trace.npz", "trace.mat"])
def test_plain_vectors_train_and_predict(lightloop, name):
    np.savez("trace.npz", x=DRIVE, y=OUT)
    savemat("trace.mat", {"x": DRIVE, "y": OUT})
    assert "--task regression" in lightloop(f"train --data {name}", status=1)["error"]
    assert lightloop(f"train --data {name} --task regression {SMALL} --out run")["test_nmse"] < 0.01
    predictions = lightloop(f"predict run {name} --device ideal")["predictions"]
    assert predictions[100:] == pytest.approx(OUT[100:], abs=0.1)


def test_a_measured_column_without_a_task_names_the_option(lightloop):
    TABLE.to_csv("scope.csv", index=False)
    assert "--task regression" in lightloop("train --data scope.csv --target out", 1)["error"]
    assert "--target" in lightloop("train --data scope.csv --task regression", 1)["error"]
    assert not Path("runs").exists()


def test_sequences_print_as_paragraphs_of_steps(lightloop, capsys):
    x = np.c_[DRIVE, MONITOR].reshape(10, 100, 2)
    np.savez("shots.npz", x=x, y=x[..., ::-1])
    lightloop(f"train --data shots.npz --task regression {SMALL} --out run")
    assert main(["predict", "run", "shots.npz", "--device", "ideal"]) == 0
    shots = [np.loadtxt(text.splitlines()) for text in capsys.readouterr().out.split("\n\n")]
    assert np.array(shots)[:, 10:] == pytest.approx(x[:, 10:, ::-1], abs=0.2)


def test_the_study_tabulates_every_bench(lightloop):
    values = lightloop("reproduce series --only memory-capacity --limit 500")
    figures = values["memory-capacity"]["figures"]
    assert min(figures["ideal"]) > max(figures["8 bits, 24 dB"])
    assert "linear baseline" in Path("runs/series/series.md").read_text()


def test_the_peer_that_is_timed_is_the_same_reservoir():
    from lightloop.peers.series import Peer

    x, y = channel_equalisation(2000)
    net = ll.SeriesReservoir(nodes=200, device="ideal", scale=0.25, penalty=1e-2, washout=0)
    net.fit(x, y)
    peer = Peer(net)
    peer.fit(x, y)
    # Its ring is open at node 0, where the loop feeds the last node back.
    assert (peer.predict(x) - net.predict(x))[50:].std() < 0.02 * y.std()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--board red-pitaya --layers 2", "--loop emulated"])
def test_a_long_series_verifies_on_the_gateware(lightloop, options):
    report = lightloop(f"verify --series 5000 --nodes 20 {options}")
    assert report == {"compared": 5000 * 20 * (1 + ("layers" in options)), "mismatches": 0}


@pytest.mark.slow
def test_verify_sees_a_model_that_differs(lightloop, monkeypatch):
    read = Model.read
    monkeypatch.setattr(Model, "read", lambda self, states: [read(self, states)[0] ^ 1])
    assert lightloop("verify --series 50 --nodes 20", status=1)["mismatches"] == 1000


@pytest.mark.slow
def test_gateware_and_model_train_the_same_masks_and_readout(lightloop):
    line = "train --data narma10 --limit 600 --nodes 16 --rule learned --epochs 1 --replay 16"
    rtl, model = (lightloop(f"{line} --board red-pitaya --device {d}") for d in ("rtl", "model"))
    assert (rtl["weights_sha256"], rtl["test_nmse"]) == (
        model["weights_sha256"],
        model["test_nmse"],
    )


@pytest.mark.slow
def test_a_distant_device_trains_the_same_weights(lightloop, tmp_path_factory):
    line = "train --data narma10 --limit 1500 --nodes 16 --layers 2 --rule learned --epochs 1"
    with running_sshd(tmp_path_factory.mktemp("board")) as server:
        distant = lightloop(f"{line} --device {server.url}/model")
    assert distant["weights_sha256"] == lightloop(line)["weights_sha256"]


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "series.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    whole, rounding = names["net"].predict(names["x_test"]), 0.03 * names["y_test"].std()
    assert np.concatenate(names["answers"]) == pytest.approx(whole, abs=rounding)
