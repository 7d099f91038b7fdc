"""`FloatNetwork`, as users meet it in Python and on the command line."""

import json
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import lightloop as ll
from lightloop.float_networks.rules import Stack
from lightloop.float_networks.settings import FloatSettings
from lightloop.sweep import search
from lightloop.sweep.workers import in_turn

DATA, FEW = ll.load("mnist-sample", 1500), ll.load("mnist-sample", 100)
TINY = {"nodes": 9, "layers": 2, "epochs": 2, "batch": 50, "progress": False}


def trained(data=FEW, **settings):
    return ll.FloatNetwork(**TINY | settings).fit(data.x_train, data.y_train)


@pytest.mark.parametrize("network", ["dense", "elm", "reservoir", "mesh"])
def test_training_the_hidden_layers_beats_the_readout_alone(network):
    size = {"network": network, "nodes": 4 if network == "reservoir" else 16, "epochs": 6}
    scores = {
        rule: trained(DATA, rule=rule, **size).score(DATA.x_test, DATA.y_test)
        for rule in ("readout", "adfa", "dfa", "backprop")
    }
    assert scores.pop("readout") + 0.03 < min(scores.values())


def test_adfa_learns_with_a_reversed_g_and_backpropagation_does_not():
    size = {"nodes": 48, "layers": 3, "epochs": 4, "angles": True, "g_shape": "sine"}
    direct, chained = (trained(DATA, rule=rule, **size) for rule in ("adfa", "backprop-g"))
    assert (
        direct.score(DATA.x_test, DATA.y_test) > 0.8 > 0.5 > chained.score(DATA.x_test, DATA.y_test)
    )
    measures = direct.run.history[-1].measures
    assert [measures["eta"], measures["eta/layer2"]] == pytest.approx([-1, -1])
    assert all(measures[f"angle/layer{n}"] < 80 for n in (1, 2, 3))


@pytest.mark.parametrize(("plain", "augmented"), [("dfa", "adfa"), ("backprop", "backprop-g")])
def test_the_true_derivative_as_g_gives_the_standard_rule(plain, augmented):
    same = trained(rule=augmented, g_shape="derivative", angles=True)
    assert trained(rule=plain).run.weights_sha256 == same.run.weights_sha256
    assert trained(rule=augmented).run.weights_sha256 != same.run.weights_sha256


def test_every_rule_starts_alike_and_leaves_frozen_layers_alone():
    direct, frozen = (trained(network="elm", rule=rule).run for rule in ("dfa", "readout"))
    assert (direct.fixed["layer2"] == frozen.fixed["layer2"]).all()
    assert not np.allclose(direct.parameters["layer1"].weights, frozen.fixed["layer1"])


@pytest.mark.parametrize("network", ["reservoir", "mesh"])
def test_an_interrupted_run_goes_on_to_the_same_weights(network, tmp_path, monkeypatch):
    settings = TINY | {"network": network, "noise": 0.1, "g_function": lambda x: np.sin(x) ** 3}
    whole, learn = trained(**settings), Stack.learn

    def interrupted(stack, error, g, update, decay):
        if update.number == 4:
            raise KeyboardInterrupt
        learn(stack, error, g, update, decay)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stack, "learn", interrupted)
        ll.FloatNetwork(**settings).fit(FEW.x_train, FEW.y_train, out=tmp_path)
    with pytest.raises(ll.InputError, match="give g_function"):
        ll.FloatNetwork().resume(FEW.x_train, FEW.y_train, tmp_path)
    ll.FloatNetwork(**settings).resume(FEW.x_train, FEW.y_train, tmp_path)
    saved = ll.load_run(tmp_path)
    assert saved.run.weights_sha256 == whole.run.weights_sha256
    assert (saved.scores(FEW.x_test) == whole.scores(FEW.x_test)).all()
    assert (ll.load_run(tmp_path, noise=0).scores(FEW.x_test) != whole.scores(FEW.x_test)).all()


def test_a_saved_run_never_imports_its_function(lightloop, tmp_path, monkeypatch):
    (tmp_path / "lab_g.py").write_text("from numpy import sin as g\n")
    monkeypatch.syspath_prepend(tmp_path)
    line = "train --network dense --nodes 9 --layers 2 --epochs 2 --batch 50 --limit 100"
    report = lightloop(f"{line} --g-function lab_g:g --angles --out run")
    assert report["weights_sha256"] == trained().run.weights_sha256
    del sys.modules["lab_g"]
    record = json.loads((path := tmp_path / "run" / "run.json").read_text())
    record["settings"]["g_function"], record["finished"] = "lab_g:g", False
    path.write_text(json.dumps(record))
    assert len(lightloop("predict run mnist-sample --unfinished")["predictions"]) == 1000
    assert "give g_function" in lightloop("train --resume run", 1)["error"]
    with pytest.raises(ll.InputError, match="give g_function"):
        ll.load_run("run").fit(FEW.x_train, FEW.y_train)
    assert "lab_g" not in sys.modules


@pytest.mark.parametrize("network", ["dense", "reservoir", "mesh"])
def test_it_classifies_a_table_with_named_classes(network):
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = np.where(x[:, 0] * x[:, 1] > 0, "same", "opposite")
    net = ll.FloatNetwork(**TINY | {"epochs": 30}, network=network, rule="backprop", rate=0.05)
    assert net.fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.85
    assert net.predict(x[:1]) == net.predict(x)[:1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "dfa", "g_shape": "sine"}, "takes no g"),
        ({"rule": "learned"}, "one of adfa"),
        ({"g_seed": 1}, "g_shape random"),
        ({"activation_seed": 2}, "random activation"),
        ({"gain": 0.5}, "no recurrence"),
        ({"device": "model"}, "leave device out"),
        ({"network": "elm", "layers": 1}, "at least 2"),
        ({"network": "mesh", "nodes": 513}, "2 to 512"),
        ({"nodes": 32768}, "weights, and the most"),
        ({"network": "reservoir", "nodes": 1000, "layers": 64, "batch": 100}, "smaller batch"),
        ({"g_function": lambda x: np.where(abs(x) < 3, x, np.nan)}, "diverged"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ll.InputError, match=message):
        trained(**settings)


def test_a_mesh_refuses_a_table_that_is_wider_than_it():
    with pytest.raises(ll.InputError, match="needs 784 ports"):
        ll.FloatNetwork(network="mesh").fit(FEW.x_train.reshape(100, -1), FEW.y_train)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fig2", "fig3", "figs1", "figs2"])
def test_a_figure_is_drawn(lightloop, name, monkeypatch):
    monkeypatch.setattr(search, "on_processes", lambda data, count: in_turn(data))
    monkeypatch.setattr(search, "draw_findings", lambda *_: None)
    first = lightloop(f"reproduce {name} --limit 10 --out here")
    assert imread(f"here/{name}.png").std() > 0
    assert "--only" in lightloop(f"reproduce {name} --only a", 1)["error"]
    if name == "fig3":
        by_hand = {"network": "elm", "nodes": 400, "rule": "dfa", "seed": 1, "validation": 0.1}
        net = trained(ll.load("mnist-sample", 10), **by_hand, epochs=8, batch=128, angles=True)
        angle = net.run.history[-1].measures["angle/layer1"]
        assert first["elm"]["DFA"][1]["angles"][-1] == [angle]
    if name == "figs1":
        np.savez("other.npz", x=FEW.x_train, y=FEW.y_train)
        assert lightloop("reproduce figs1 --limit 10 --out here --data other.npz") != first
        monkeypatch.setattr(ll.FloatNetwork, "fit", None)  # so that nothing can train again
        assert lightloop(f"reproduce {name} --limit 10 --out here") == first


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["adfa", "backprop"])
@pytest.mark.parametrize("peer", ["TorchDense", "AutogradDense"])
def test_the_bench_races_the_same_arithmetic(rule, peer):
    from lightloop.peers import dense

    ours = dense.OurDense(FloatSettings.resolve({"rule": rule, "nodes": 16}))
    theirs, random = getattr(dense, peer)(ours), np.random.default_rng(0)
    inputs, labels = random.standard_normal((32, 784), np.float32), random.integers(0, 10, 32)
    for side in [ours, theirs] * 5:
        side.train(inputs, labels, 1e-2)
    assert ours.scores(inputs).std() > 0.05
    assert theirs.scores(inputs).numpy() == pytest.approx(ours.scores(inputs), abs=1e-3)
