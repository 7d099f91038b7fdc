"""The studies of Figs. 5, S5 and S7 at a tiny size, and the formula for a board's cycles."""

import json
import math

import numpy as np
import pytest
from matplotlib.image import imread

from lightloop.cli import main
from lightloop.diagnostics.verify import on_nominal_bench, verify
from lightloop.studies.noise import snr_db
from lightloop.studies.timing import crossover, estimate
from lightloop.sweep import search
from lightloop.sweep.workers import in_turn
from sim.tests.test_loop_g import after_a_step

slow = pytest.mark.slow


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(search, "on_processes", lambda data, count: in_turn(data))
    monkeypatch.setattr(search, "draw_findings", lambda *_: None)

    def run(name, *options):
        command = ["reproduce", name, "--out", str(tmp_path), "--limit", "24", "--json", *options]
        assert main(command) == 0
        assert imread(tmp_path / f"{name}.png").std() > 0
        return json.loads(capsys.readouterr().out)

    return run


@slow
def test_fig5a_has_every_depth_at_every_width(reproduce):
    lines = reproduce("fig5a")
    assert np.shape(list(lines.values())) == (3, 5, 1)


@slow
def test_fig5b_scans_eta_from_one_to_minus_one(reproduce):
    found = reproduce("fig5b")
    assert found["eta"][::2] == pytest.approx([1, 0, -1], abs=1e-6)
    assert np.shape(list(found["angles"].values())) == (2, 5)


@slow
def test_fig5c_finds_a_boards_cycles_in_proportion_to_the_nodes(reproduce):
    found = reproduce("fig5c")
    fabric = found["estimated"]["red-pitaya, fabric alone"]
    assert fabric["202"] / fabric["101"] == pytest.approx(2, rel=0.05)
    assert np.shape([list(row) for row in found["crossovers"].values()]) == (6, 3)


@slow
def test_figs5_reports_the_eta_of_the_series_that_it_found(reproduce):
    found, x = reproduce("figs5", "--only", "tanh")["tanh"], np.linspace(-math.e, math.e, 999)
    _, *pairs = map(float, found["g_series"].split(","))
    waves = [wave(k * x) for k in range(1, 5) for wave in (np.sin, np.cos)]
    eta = np.corrcoef(np.dot(pairs, waves), np.cosh(x) ** -2)[0, 1]
    assert found["best_eta"] == pytest.approx(abs(eta), abs=0.01)


@slow
def test_figs7_has_every_noise_on_every_network(reproduce):
    found = reproduce("figs7")
    assert np.shape(list(found["errors"].values())) == (3, 6, 1)
    assert all(len(set(angles)) == 6 for angles in found["angles"].values())


def test_the_benchs_noise_has_the_deviation_that_figs7_asks_for():
    found = after_a_step("model", nodes=300, gain=0, snr_db=snr_db(0.1))
    clean = np.cos(found["drive0"] + 1)
    assert (found["states0"] - clean)[abs(clean) < 0.7].std() == pytest.approx(0.1, rel=0.05)


def test_the_crossover_of_a_line_and_a_parabola():
    sizes = [10, 100, 1000, 10_000]
    cpu = {n: n**2 for n in sizes}
    found = [crossover({n: slope * n for n in sizes}, cpu) for slope in (1, 345, 20_000)]
    assert found == [10, 345, None]


@slow
@pytest.mark.parametrize("board", ["pynq-z2", "red-pitaya", "rfsoc4x2"])
def test_the_formula_is_near_the_simulated_cycles(board):
    loop = "emulated" if board == "pynq-z2" else "optical"
    given = {
        "nodes": 101,
        "layers": 1,
        "rule": "random",
        "g": "physical",
        "board": board,
        "loop": loop,
    }
    with on_nominal_bench(given, "rtl") as (_, network, device):
        simulated = verify(network, device, 16).profile.values()
    formula = estimate(given, board, 16)
    assert formula["cycles_per_image"] == pytest.approx(simulated["cycles_per_image"], rel=0.2)
    assert formula["cortex_a9_seconds"] == pytest.approx(simulated["cortex_a9_seconds"], rel=0.01)


@slow
def test_the_gateware_takes_a_table_for_g_beside_its_emulated_loop():
    given = {"nodes": 9, "loop": "emulated", "g_shape": "triangle"}
    with on_nominal_bench(given, "rtl", rows=4) as (_, network, device):
        verdict = verify(network, device, 8)
    assert verdict.compared
    assert not verdict.mismatches
