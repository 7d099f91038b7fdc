"""Every rule meets every entry point: it trains by that rule, or is refused by name."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import lightloop as ll
from lightloop.cli import main
from lightloop.cli.options import every_spec
from lightloop.reservoir.rules import RULES
from lightloop.sweep import sweep
from lightloop.torch import DelayReservoir

DOCS = Path(__file__).parents[2] / "docs"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(64, 2, 3))
Y = (X[:, 0, 0] > X[:, 1, 1]).astype(int)
SMALL = {"nodes": 8, "layers": 2, "epochs": 2}

ON_LOOP = {"learned", "random", "adfa", "readout", "ungated"}
BY_LABELS = {"local", "backprop", "ff-masks"}
FLOAT = {"adfa", "random", "dfa", "backprop", "backprop-g", "readout"}
EVERY_RULE = sorted({*ON_LOOP, *FLOAT, *BY_LABELS, "ff"})


@pytest.fixture(autouse=True)
def with_the_manuals_rule(monkeypatch, tmp_path):
    """Adds the row that docs/contributing.md shows, for the class in its example."""
    page, example = (DOCS / "contributing.md").read_text(), DOCS / "examples" / "ungated.py"
    assert example.read_text() in page
    (row,) = re.findall(r'^ *("ungated": .*),$', page, re.MULTILINE)
    ((name, rule),) = eval(f"{{{row}}}", runpy.run_path(str(example))).items()
    monkeypatch.setitem(RULES, name, rule)
    monkeypatch.chdir(tmp_path)
    np.savez("data", x=X, y=Y)


def command(line, capsys):
    status = main([*line.split(), "--json"])
    report = json.loads(capsys.readouterr().out)
    if status:
        raise ll.InputError(report["error"])
    return report


def estimator(kind, x=X, y=Y, **keywords):
    def train(rule, capsys):
        return kind(rule=rule, **SMALL, **keywords).fit(x, y).run.weights_sha256

    return train


def module(rule, capsys):
    torch.manual_seed(0)
    reservoir = DelayReservoir(2, 3, 2, nodes=8, rule=rule)
    torch.nn.functional.cross_entropy(reservoir(torch.tensor(X)), torch.tensor(Y)).backward()
    return repr([(name, each.grad.tolist()) for name, each in reservoir.named_parameters()])


def diffractive(rule, capsys):
    net = ll.DiffractiveNetwork(rule=rule, pixels=16, pitch=1e-4, layers=3, epochs=3)
    return net.fit(net.beam(2e-4), net.beam(2e-4, x=3e-4)).phases.tobytes()


def train(rule, capsys):
    return command(f"train --data data.npz --nodes 8 --rule {rule}", capsys)["weights_sha256"]


def verify(rule, capsys):
    report = command(f"verify --nodes 8 --rows 2 --batch 8 --loop emulated --rule {rule}", capsys)
    assert report["mismatches"] == 0
    return report["compared"], report["cycles_per_image"]


def swept(rule, capsys):
    device = "model" if rule == "backprop" else ll.Instrument(np.sin)
    found = sweep({"rule": [rule]}, rule, data="data.npz", device=device, **SMALL)
    return found.trials[0].weights_sha256


ENTRY_POINTS = {
    "DeepReservoir": (estimator(ll.DeepReservoir), ON_LOOP | BY_LABELS),
    "SeriesReservoir": (
        estimator(ll.SeriesReservoir, X[:, 0], X[:, 1], batch=16, solver="adamw"),
        ON_LOOP,
    ),
    # With tanh, g is not the derivative, so that each rule differs from the others.
    "FloatNetwork": (estimator(ll.FloatNetwork, activation="tanh"), FLOAT),
    "ForwardForward": (estimator(ll.ForwardForward, transform="none"), {"ff"}),
    "DiffractiveNetwork": (diffractive, {"dfa", "backprop", "readout"}),
    "DelayReservoir": (module, ON_LOOP),
    "train": (train, {*ON_LOOP, *BY_LABELS, "ff"}),
    "verify": (verify, ON_LOOP | BY_LABELS),
    "sweep": (swept, {*ON_LOOP, *BY_LABELS, "ff"}),
}


def test_no_rule_is_left_out():
    assert sorted(every_spec()["rule"].allowed) == EVERY_RULE


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_each_rule_trains_its_own_way_or_is_refused_by_name(name, capsys):
    (entry, accepted), results = ENTRY_POINTS[name], {}
    for rule in EVERY_RULE:
        if rule in accepted:
            results[rule] = entry(rule, capsys)
        else:
            with pytest.raises(ll.InputError, match=rf"rule\b.*\b{rule}\b"):
                entry(rule, capsys)
    # Fixed-feedback aDFA has two names. No other two rules may give the same result.
    assert results.pop("adfa", None) == results.get("random")
    assert len(set(results.values())) == len(results)


def test_the_manuals_rule_gives_the_gradient_of_its_formula():
    torch.manual_seed(0)
    reservoir = DelayReservoir(2, 3, 2, nodes=8, layers=1, rule="ungated", device="ideal")
    x, errors = torch.tensor(X).clamp(-3, 3), torch.tensor(RANDOM.normal(size=(64, 2))).float()
    reservoir(x).backward(errors)
    inputs = ((x - x.mean()) / x.std(correction=0)).float().reshape(-1, 3)
    expected = inputs.T @ (errors @ reservoir.feedback0).reshape(-1, 8)
    torch.testing.assert_close(reservoir.mask0.grad[:-1], expected, rtol=1e-3, atol=1e-3)
