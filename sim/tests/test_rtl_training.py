"""Whole training steps on the virtual board, as users run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lightloop as ll
import lightloop_hdl
from lightloop.board.profile import OPERATIONS_PER_WEIGHT
from lightloop.cli import main
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.device.operations import Loop
from lightloop.diagnostics.verify import verify
from lightloop.reservoir.network import Network
from lightloop.training.optimiser import Coefficients, update_in_numpy
from lightloop_sim.rtl.device import Rtl


def lightloop(capsys, line):
    status = main([*line.split(), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert status == 0, report
    return report


def test_rtl_and_model_train_the_same_weights_with_noise_on(capsys, tmp_path):
    line = f"train --nodes 24 --layers 2 --limit 50 --batch 20 --epochs 1 --out {tmp_path}"
    rtl, model = (lightloop(capsys, f"{line}/{name} --device {name}") for name in ("rtl", "model"))
    assert rtl["weights_sha256"] == model["weights_sha256"]
    assert rtl["test_accuracy"] == model["test_accuracy"]
    quiet = lightloop(capsys, f"{line}/quiet --snr-db 200")
    assert quiet["weights_sha256"] != model["weights_sha256"]


@pytest.mark.parametrize(
    "options",
    [
        "--nodes 1 --layers 1 --rows 1 --batch 1",
        "--nodes 1 --layers 3 --batch 9 --loop emulated",
        "--nodes 131 --layers 2 --rows 7 --batch 19 --g physical",
        "--nodes 53 --layers 2 --rows 1 --batch 37 --rule random --no-wrap",
        "--nodes 211 --layers 2 --rows 3 --batch 1 --delay 17 --hold 3 --average",
        "--nodes 7 --layers 2 --rows 13 --batch 11 --delay 301 --rule readout",
        "--nodes 97 --layers 2 --rows 5 --batch 17 --loop digital --g physical",
        "--nodes 19 --layers 3 --rows 8 --batch 11 --merge --pool 2 --readout every",
        "--layer-nodes 5,131,9 --rows 22 --batch 9 --window 5 --shrink 3,2 --grid 2 --rule random",
        "--preset best --nodes 21 --rows 17 --batch 9 --rule backprop",
        "--preset best --nodes 37 --rows 16 --batch 9",
        "--nodes 29088 --layers 1 --rows 1 --batch 1 --delay 3637",
    ],
)
def test_verify_at_awkward_sizes(capsys, options):
    report = lightloop(capsys, f"verify {options}")
    assert report["compared"] > 1000
    assert (report["mismatches"], report["doorbells"], report["retries"]) == (0, 2, 0)


def test_weights_from_the_best_preset_predict_the_same_on_rtl(capsys, tmp_path):
    lightloop(capsys, f"train --preset best --nodes 8 --limit 600 --epochs 4 --out {tmp_path}")
    images = ll.load("mnist-sample", 11).x_test
    rtl, model = (ll.DeepReservoir.load(tmp_path, name).scores(images) for name in ("rtl", "model"))
    np.testing.assert_array_equal(rtl, model)
    assert len(set(model.argmax(axis=1))) > 1


def test_bench_says_where_a_steps_time_goes(capsys):
    report = lightloop(capsys, "bench --device rtl --nodes 40 --layers 2 --batch 16")
    shares = [report[f"{name}_share"] for name in ("array", "memory_stall", "optics_wait")]
    assert min(shares) > 0 and sum(shares) == pytest.approx(1)
    assert report["mac_utilisation"] < report["array_share"] and report["host_seconds"] > 0


def test_the_array_stays_busy_at_an_awkward_size(capsys):
    """Counted in simulated cycles, so this does not depend on the machine's speed."""
    report = lightloop(capsys, "verify --nodes 257 --layers 3")
    products = 28 * 257 * (2 * (29 + 2 * 258) + 10 * 7)
    assert report["mac_utilisation"] == pytest.approx(products / 192 / report["cycles_per_image"])
    assert report["mac_utilisation"] >= 0.6
    assert report["mismatches"] == 0


def test_a_batch_too_large_for_memory_is_split():
    device = Rtl(BOARDS["pynq-z2"], Calibration(24))
    network = Network(5, 6, 3, 23, 2, Loop("optical", 24, 0.9, 8, 8), 1.5, 2.0, group=4)
    device.capacity = 16_500
    verdict = verify(network, device, batch=19)
    assert not verdict.mismatches
    assert verdict.profile.usage["doorbells"] == 2 * 3


def test_training_allocates_once_and_fetches_no_states(monkeypatch):
    data, device = ll.load("mnist-sample", 48), Rtl(BOARDS["pynq-z2"], Calibration(17))
    allocate, sizes = device.zynq.allocate, []
    monkeypatch.setattr(
        device.zynq, "allocate", lambda *a, **k: sizes.append(a) or allocate(*a, **k)
    )
    device.usage.clear()
    settings = {"nodes": 16, "layers": 2, "batch": 16, "epochs": 1, "validation": 0, "feed": "rows"}
    ll.DeepReservoir(device=device, **settings).fit(data.x_train, data.y_train)
    gradients, scores = 29 * 16 + 17 * 16 + 2 * 10 * 28 * 16, 16 * 10
    assert len(sizes) <= 1
    # Three steps, after one forward pass that tries the settings, and between two probes.
    assert device.usage["doorbells"] == 1 + 3 * 2 + 2
    probes = 2 * 8 * 64 * 16
    assert device.usage["bytes_received"] == 4 * (scores + 3 * (gradients + scores)) + probes


def test_the_host_estimate_counts_what_numpy_does():
    class Counted(np.ndarray):
        elements = 0

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            Counted.elements += self.size
            return np.asarray(getattr(ufunc, method)(*map(np.asarray, inputs))).view(Counted)

    def counted():
        return np.ones(100, np.float32).view(Counted)

    update_in_numpy(counted(), counted(), counted(), counted(), Coefficients.at(1, 1, 0, 1))
    conversions = 4  # of the gradient; and the scaling, rounding and casting of the new weight
    assert Counted.elements == 100 * (OPERATIONS_PER_WEIGHT - conversions)


def test_a_missing_verilator_is_named(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["verify"]) == 1
    assert "apt install verilator" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "right", "wrong", "message"),
    [
        ("arithmetic", "(1 << shift >> 1)", "(1 << shift >> 2)", "the self-test found"),
        # The self-test does not reach the encoder, so this one is for the comparison to find.
        ("loop/encoder", "round_shift(product,", "round_shift(product + 2**21,", "differ in"),
    ],
)
def test_verify_fails_when_the_gateware_rounds_differently(module, right, wrong, message, tmp_path):
    copy = shutil.copytree(lightloop_hdl.__path__[0], tmp_path / "lightloop_hdl")
    source = Path(copy, f"{module}.py")
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    result = subprocess.run(
        [Path(sys.executable).with_name("lightloop"), "verify", "--nodes", "31"],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and message in result.stderr
