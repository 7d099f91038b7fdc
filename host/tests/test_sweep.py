"""Sweeps, as users run them, but with the trials kept in this process."""

import csv
import json
import math
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread

import lightloop as ll
from lightloop.cli import main
from lightloop.cli.sweep import _axis
from lightloop.reservoir.settings import Settings
from lightloop.sweep import Between, Findings, Swarm, Trial, ledger, search, sweep
from lightloop.sweep.plot import draw_findings
from lightloop.sweep.space import point_at
from lightloop.sweep.swarm import minimise
from lightloop.sweep.trial import Job
from lightloop.sweep.workers import in_turn

SMALL = {"network": "dense", "layers": 1, "epochs": 2, "batch": 16, "validation": 0.25}
DATA = ll.load("mnist-sample", 160)


@pytest.fixture(autouse=True)
def trained(tmp_path, monkeypatch):
    """The points that were trained, and not read back."""
    points, train = [], Job._train
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "on_processes", lambda data, count: in_turn(data))
    monkeypatch.setattr(Job, "_train", lambda job, d: points.append(job.point) or train(job, d))
    return points


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(search, "draw_findings", lambda *_: None)


def small(vary, out="out", **changes):
    return sweep(vary, out, **{"data": DATA, "progress": False, **SMALL, **changes})


def rows(folder="out"):
    with Path(folder, "table.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_table_holds_what_training_by_hand_gives(capsys):
    options = "--limit 160 --network dense --layers 1 --epochs 2 --batch 16 --validation 0.25"
    options += " --rule readout --rate 0.01"
    assert main(f"sweep --vary nodes=2,32 seed=0,1 --out out {options} --json".split()) == 0
    report, table = json.loads(capsys.readouterr().out), rows()
    assert [(row["rank"], row["nodes"]) for row in table] == [("1", "32")] * 2 + [("2", "2")] * 2
    for row in table:
        point = {name: int(row[name]) for name in ("nodes", "seed")}
        net = ll.FloatNetwork(rule="readout", rate=0.01, **point, **SMALL)
        net.fit(DATA.x_train, DATA.y_train)
        assert row["weights_sha256"] == net.run.weights_sha256
        assert float(row["test_accuracy"]) == net.score(DATA.x_test, DATA.y_test)
    mean = statistics.mean(float(row["validation_accuracy"]) for row in table[:2])
    assert report["best"] == {"nodes": 32}
    assert report["validation_accuracy"] == pytest.approx(mean)
    assert imread(report["plot"]).std() > 0
    assert main(["train", "--limit", "160", "--config", report["config"], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["weights_sha256"] == table[0]["weights_sha256"]


@pytest.mark.parametrize(("figure", "best"), [("accuracy", 2), ("memory_capacity", 2), ("nmse", 0)])
def test_only_validation_ranks_and_a_failed_seed_rules_a_candidate_out(figure, best):
    trials = [Trial({"nodes": n}, {figure: n / 10}, {figure: float(n == 1)}) for n in range(3)]
    for nodes, value in ((3, 1.0), (4, -1.0)):
        trials += [Trial({"nodes": nodes, "seed": 0}, {figure: value}, {figure: value})]
        trials += [Trial({"nodes": nodes, "seed": 1}, error="lost")]
    assert Findings([trials]).best.point == {"nodes": best}


def test_a_series_is_ranked_by_its_error_with_its_benchmarks_settings(undrawn):
    found = sweep({"nodes": [2, 40]}, "out", data="narma10", limit=600, progress=False)
    net = ll.SeriesReservoir(nodes=40, progress=False)
    data = net.read("narma10", 600)
    assert found.best.validation == net.fit(data.x_train, data.y_train).validation()["nmse"]
    assert found.best.validation < found.ranking[1].validation
    assert json.loads(Path("out/best.json").read_text())["preset"] == "narma10"


def test_it_trains_only_what_is_missing_or_damaged(trained, undrawn):
    small({"nodes": [2, 3, 4]}, "whole")
    small({"nodes": [2, 3]})
    damaged = next(Path("out/trials").iterdir())
    lost = json.loads(damaged.read_text())["point"]
    damaged.write_text("{")
    trained.clear()
    small({"nodes": np.arange(2, 5)})
    assert trained == [lost, {"nodes": 4}]
    assert rows() == rows("whole")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 3}, "epochs was 2 .* is 3 now"),
        ({"decay": 0.1}, "decay was not fixed"),
        ({"data": replace(DATA, y_test=DATA.y_test[::-1])}, "data's digest"),
        ({"g_function": lambda x: np.cos(x)}, "g_function was the curve"),
    ],
)
def test_it_refuses_to_mix_results(change, message, undrawn):
    own = {"g_function": lambda x: np.sin(x)}
    small({"nodes": [2]}, **own)
    before = rows()
    with pytest.raises(ll.InputError, match=message):
        small({"nodes": [2, 3]}, **own | change)
    assert rows() == before


def test_a_second_sweep_is_refused_before_the_first_has_a_trial(undrawn, monkeypatch):
    train = Job._train

    def contested(job, data):
        with pytest.raises(ll.InputError, match="out is in use"):
            small({"nodes": [3]}, epochs=1)
        return train(job, data)

    monkeypatch.setattr(Job, "_train", contested)
    assert len(small({"nodes": [2]}).trials[0].history) == 2


def test_another_versions_folder_is_read_whole_and_takes_no_new_trial(trained, monkeypatch):
    first = small({"nodes": [1, 4]}, network="mesh")
    table = Path("out/table.csv").read_bytes()
    Path("out/sweep.png").unlink()
    trained.clear()
    monkeypatch.setattr(ledger, "version", lambda package: "99")
    assert small({"nodes": [1, 4]}, network="mesh").trials == first.trials
    assert first.trials[0].error and imread("out/sweep.png").std() > 0
    with pytest.raises(ll.InputError, match="is 99 now, so the trial with nodes 6 cannot join"):
        small({"nodes": [4, 6]}, network="mesh")
    with pytest.raises(ll.InputError, match="epochs was 2"):
        small({"nodes": [4]}, network="mesh", epochs=3)
    assert (trained, Path("out/table.csv").read_bytes()) == ([], table)


@pytest.mark.parametrize(
    ("vary", "fixed", "message"),
    [
        ({"g_function": ["lab:f"]}, "--network dense", "g_function was the curve"),
        ({"transform_function": ["lab:f"]}, "--rule ff --layer dense", "of transform_function was"),
        ({"seed": [0]}, "--rule ff --layer dense --transform-function lab:f", "fingerprint of"),
    ],
)
def test_an_edited_function_is_refused(vary, fixed, message, lightloop, undrawn, monkeypatch):
    ((name, [value]),) = vary.items()
    line = f"sweep --vary {name}={value} {fixed} --nodes 9 --epochs 1 --limit 160 --out out"
    monkeypatch.setitem(sys.modules, "lab", lab := SimpleNamespace(f=lambda x: np.sin(2 * x)))
    assert lightloop(line) == lightloop(line)
    lab.f = lambda x: np.sin(3 * x)
    assert message in lightloop(line, 1)["error"]


def test_a_users_own_sweep_json_is_left_alone():
    Path("sweep.json").write_text('{"epochs": 1}')
    with pytest.raises(ll.InputError, match="not a sweep"):
        small({"nodes": [2]}, ".")
    assert [path.read_text() for path in Path().iterdir()] == ['{"epochs": 1}']


def test_a_users_transforms_are_each_trained_and_one_at_a_time(undrawn, monkeypatch):
    monkeypatch.setattr(search, "on_processes", None)
    fixed = {"rule": "ff", "layer": "dense", "nodes": 9, "epochs": 1, "progress": False}
    nets = [ll.ForwardForward(transform=each, **fixed) for each in (np.sqrt, np.square)]
    by_hand = [net.fit(DATA.x_train, DATA.y_train).run.weights_sha256 for net in nets]
    varied = sweep({"transform_function": ["numpy:sqrt", "numpy:square"]}, "a", data=DATA, **fixed)
    assert [trial.weights_sha256 for trial in varied.trials] == by_hand
    given = sweep({"seed": [0]}, "b", data=DATA, transform=np.sqrt, **fixed)
    assert given.trials[0].weights_sha256 == by_hand[0]
    assert json.loads(Path("b/best.json").read_text())["transform"] == "function"


def test_a_failure_is_recorded_and_tried_again_and_the_rest_is_kept(trained, undrawn):
    for _ in range(2):
        found = small({"nodes": [1, 4]}, network="mesh")
    assert trained == [{"nodes": 1}, {"nodes": 4}, {"nodes": 1}]
    assert found.best.point == {"nodes": 4}
    assert (rows()[1]["rank"], rows()[1]["error"][:10]) == ("", "a mesh has")


def test_when_all_fail_it_says_why_and_the_folder_takes_a_correction(undrawn):
    with pytest.raises(ll.LightloopError, match="at nodes 1: a mesh has"):
        small({"nodes": [1]}, network="mesh")
    assert small({"nodes": [1]}).best.point == {"nodes": 1}


def test_a_swarm_stops_if_its_whole_first_generation_fails(trained):
    with pytest.raises(ll.LightloopError, match="a mesh has"):
        small({"rate": Between(0.1, 0.2)}, network="mesh", nodes=1, swarm=Swarm(3, 50))
    assert len(trained) == 3


def test_text_stays_text_in_the_table_and_the_plot():
    texts = ["=1+1", "-1,2", '@"$\\x$']
    trials = [Trial({"g_series": text, "gain": -1.0}, {"nmse": 1.0}, {}) for text in texts]
    findings = Findings([[*trials, Trial({"gain": 0.0}, error="+cmd")]])
    table = list(csv.DictReader(findings.csv().splitlines()))
    assert [row["g_series"] for row in table[:3]] == [f"'{text}" for text in texts]
    assert (table[0]["gain"], table[3]["error"]) == ("-1.0", "'+cmd")
    draw_findings(Path("plot.png"), findings)  # which bad mathematical markup would stop


def test_the_swarm_finds_a_known_minimum_past_places_that_fail():
    asked = []

    def costs(places):
        asked.extend(places)
        return [math.inf if x > 0.8 else (x - 0.3) ** 2 + (y - 0.9) ** 2 for x, y in places]

    minimise(costs, 2, Swarm(12, 20))
    assert len(asked) == 240
    assert np.hypot(*(np.array(asked) - [0.3, 0.9]).T).min() < 0.005


@pytest.mark.slow
def test_a_swarm_goes_on_where_it_stopped(trained):
    vary = {"rate": Between(1e-6, 1e-2, log=True), "nodes": np.array([2, 8]), "seed": range(2)}
    whole = small(vary, "whole", swarm=Swarm(3, 2))
    planned = trained[:]
    trained.clear()
    small(vary, swarm=Swarm(3, 1))
    small(vary, swarm=Swarm(3, 2))
    assert trained == planned
    assert rows() == rows("whole")
    assert {row["generation"] for row in rows()} == {"1", "2"}
    assert all(len(candidate.trials) == 2 for candidate in whole.ranking)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.floats(1e-9, 0.5), st.floats(1.001, 2), st.booleans(), st.floats(0, 1))
def test_a_swarms_rounded_number_stays_close_and_within_its_range(low, ratio, log, share):
    high = low * ratio
    value = point_at({"rate": Between(low, high, log)}, [share], Settings.specs())["rate"]
    exact = np.exp(np.interp(share, [0, 1], np.log([low, high])))
    exact = exact if log else np.interp(share, [0, 1], [low, high])
    assert low <= value <= high
    assert abs(value - exact) <= 1e-3 * (high - low)


def test_an_open_device_takes_its_trials_in_turn(undrawn):
    fixed = {"data": DATA, "nodes": 4, "epochs": 1, "feed": "rows", "progress": False}
    device = ll.Instrument(np.tanh)
    found = sweep({"g_phase": [0, 1]}, "out", device=device, **fixed)
    assert len({trial.weights_sha256 for trial in found.trials} - {""}) == 2
    assert sweep({"g_phase": [0, 1]}, "out", device=device, **fixed).trials == found.trials
    with pytest.raises(ll.InputError, match="fingerprint of device was"):
        sweep({"g_phase": [0, 1]}, "out", device=ll.Instrument(np.sin), **fixed)
    with pytest.raises(ll.InputError, match="one trial at a time"):
        sweep({"g_phase": [0, 1]}, "out", device=device, workers=2, **fixed)


@pytest.mark.parametrize(
    ("text", "axis"),
    [
        ("snr-db=-3, 1e1,2.5", ("snr_db", [-3, 10, 2.5])),
        ("wrap=True,false", ("wrap", [True, False])),
        ("gain=-1:1:3", ("gain", [-1, 0, 1])),
        ("nodes=10:1000:3:log", ("nodes", [10, 100, 1000])),
        ("rate=1e-4:.1:log", ("rate", Between(1e-4, 0.1, log=True))),
        ("g_series=9x-1:1", ("g_series", Between(-1, 1, count=9))),
        ('g_series=1,"0,1,0"', ("g_series", ["1", "0,1,0"])),
        ("g_function=numpy:sin", ("g_function", ["numpy:sin"])),
    ],
)
def test_what_vary_means(text, axis):
    assert _axis(text) == axis


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary nodes", "NAME=VALUES"),
        ("--vary node=1,2", "unknown setting 'node'; use nodes"),
        ("--vary nodes=8,0", "nodes must be"),
        ("--vary nodes=8 nodes=9", "varied twice"),
        ("--vary nodes=8 --nodes 9", "both fixed and varied"),
        ("--vary gain=0:3", "gain must be"),
        ("--vary gain=1:0", "low then high"),
        ("--vary gain=0:1:log", "positive"),
        ("--vary gain=0:1 seed=0:9", "seeds as a list"),
        ("--vary gain=0:1:400 phase=0:1:400", "160,000 trials"),
        ("--vary gain=0:1 --particles 4000 --generations 99", "396,000 trials"),
        ("--vary rule=random,ff", "two kinds"),
        ("--vary task=regression,memory", "one by one"),
        ("--vary g_function=numpy:sine", "cannot import"),
        ("--vary transform_function=numpy:sine --rule ff", "cannot import"),
        ("--vary g_seed=0,1", "g_shape random"),
        ("--vary nodes=8 --validation 0", "held-out"),
        ("--vary nodes=8 --workers 0", "workers must be"),
        ("--vary nodes=8 --device modle", "unknown device"),
        ("--vary nodes=8 --data nowhere", "does not exist"),
        ("--vary nodes=8 --out .", "not a sweep"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, capsys):
    Path("notes.txt").touch()
    assert main(["sweep", "--out", "out", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["notes.txt"]
