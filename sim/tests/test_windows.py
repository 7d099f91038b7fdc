"""Windows, averages, held drives and their rules, against PyTorch's convolutions and autograd."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import lightloop as ll
from lightloop.device.operations import Loop
from lightloop.peers.torch_windows import TorchWindows
from lightloop.reservoir.presets import preset_for
from lightloop.reservoir.trainer import Trainer
from lightloop.training.muon import muon, orthogonalised
from lightloop.training.optimiser import Coefficients, Parameter
from lightloop_sim.ideal import Ideal
from lightloop_sim.twin.model import Model
from sim.tests.steps import device, distance, network, problem, seeded, take_steps

DATA = ll.load("mnist-sample", 600)
SMALL = {"preset": "best", "nodes": 16, "stride": 2, "epochs": 2, "batch": 24, "progress": False}


def windowed(rows=12, columns=6, **changes):
    layout = {"layer_nodes": (3, 5, 4), "window": 3, "shrinks": (2, 1), "grid": 2, "rule": "local"}
    return network(5, 7, steps=rows * columns, columns=columns, **layout | changes)


def through_the_loop(net, drive):
    """States for a drive of the shape (images, rows, columns, nodes), in reading order."""
    groups = []
    for group in drive.split(net.group):
        trips = [torch.zeros(net.loop.delay)]
        for trip in group.flatten().split(net.loop.delay):
            earlier = trips[-1] if net.rule == "backprop" else trips[-1].detach()
            trips.append(torch.cos(net.loop.gain * earlier[: len(trip)] + trip + net.phase))
        groups.append(torch.cat(trips[1:]))
    return torch.cat(groups).view(drive.shape)


def by_autograd(net, inputs, labels, parameters):
    """The last layer's probabilities, and each weight's gradient."""
    weights = {n: torch.tensor(p.weights, requires_grad=True) for n, p in parameters.items()}
    x = torch.tensor(inputs).view(len(inputs), -1, net.columns, net.inputs).permute(0, 3, 1, 2)
    loss, is_flat = 0, net.columns == 1
    for layer in range(net.layers):
        mask, window = weights[f"mask{layer}"], net.window if layer else 1
        if layer:
            shrink = net.shrinks[layer - 1]
            x = functional.avg_pool2d(x, (shrink, 1 if is_flat else shrink))
            x = x if net.rule == "backprop" else x.detach()
        kernel = mask[:-1].view(window, 1 if is_flat else window, x.shape[1], -1)
        # A bias's constant input is the largest operand.
        constant = 127 / 112 * shortfall(net, layer) if layer else net.input_range
        constant = 1 if net.spread else constant
        drive = functional.conv2d(x, kernel.permute(3, 2, 0, 1), constant * mask[-1], 1, "same")
        x = through_the_loop(net, drive.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        readout = weights.get("readout" if layer == net.layers - 1 else f"readout{layer}")
        if readout is not None:
            sides = [max(n for n in range(1, net.grid + 1) if s % n == 0) for s in x.shape[2:]]
            means = functional.adaptive_avg_pool2d(x, sides).permute(0, 2, 3, 1).flatten(1)
            if net.spread:
                scores = means @ readout[:, :-1].T + readout[:, -1]
            else:
                scores = means @ readout.T * (x[0].numel() / means.shape[1]) ** 0.5
            loss += functional.cross_entropy(scores, torch.tensor(labels), reduction="sum")
    loss.backward()
    return scores.softmax(1).detach().numpy(), {n: w.grad.numpy() for n, w in weights.items()}


def shortfall(net, layer):
    """A sum of n steps is shifted by the next power of two."""
    terms = net.shrinks[layer - 1] ** (1 + (net.columns > 1))
    return 2 ** np.ceil(np.log2(terms)) / terms


def summed(kind, net, inputs, labels, parameters):
    opened = device(kind, net)
    trainer = Trainer(net, deepcopy(parameters), opened, len(inputs))
    trainer.layers.delta_shift = 8  # random weights have no rare extremes to leave to clipping
    probabilities = trainer.sum_gradients(opened.quantise(inputs, 127 / 2), labels, 1)
    gradients = {w.matrix.name: sums * w.gradient_unit for w, sums in trainer.gradients()}
    return probabilities, gradients


@seeded
@given(
    columns=st.sampled_from([1, 6]),
    images=st.integers(1, 6),
    layout=st.fixed_dictionaries(
        {
            "rule": st.sampled_from(["local", "backprop"]),
            "window": st.sampled_from([1, 3, 5]),
            "shrinks": st.sampled_from([(1, 1), (2, 1), (1, 3), (2, 3)]),
            "grid": st.sampled_from([1, 2, 5, 12]),
            "spread": st.sampled_from([0, 1]),
        }
    ),
)
def test_ideal_follows_convolutions_and_autograd(columns, images, layout):
    net = windowed(columns=columns, **layout)
    task = problem(net, images)
    (probabilities, gradients), (expected, exact) = (
        summed(Ideal, net, *task),
        by_autograd(net, *task),
    )
    assert probabilities == pytest.approx(expected, abs=1e-3)
    assert gradients.keys() == exact.keys()
    for name, gradient in gradients.items():
        assert distance(gradient, exact[name]) < 0.01, name


@pytest.mark.parametrize("rule", ["local", "learned", "random", "backprop"])
def test_model_is_close_to_ideal(rule):
    net = windowed(rule=rule, spread=1, layer_nodes=(20, 30, 30))
    task = problem(net, 30)
    (_, gradients), (_, expected) = (summed(kind, net, *task) for kind in (Model, Ideal))
    for name, gradient in gradients.items():
        assert distance(gradient, expected[name]) < 0.15, name


def test_clipped_and_rounded_errors_still_give_the_top_layer_its_gradient():
    net = ll.DeepReservoir(**SMALL, angles=True, gain=0, snr_db=200).fit(DATA.x_train, DATA.y_train)
    assert max(epoch.measures["angle/mask2"] for epoch in net.run.history) < 15


@pytest.mark.parametrize("limits", [{"capacity": 150_000}, {"slices": 2}])
def test_a_split_batch_gives_the_same_weights_with_drives_held(limits):
    net = windowed(spread=1, optimiser="muon")
    task = problem(net, 60)
    whole, _ = take_steps(device(Model, net, 24), net, *task, steps=3)
    split, _ = take_steps(device(Model, net, 24, **limits), net, *task, steps=3)
    assert (split.part < whole.part) == ("capacity" in limits)
    for name, parameter in whole.parameters.items():
        assert (parameter.weights == split.parameters[name].weights).all()


def test_a_local_layer_learns_the_same_whatever_is_above_it():
    nets = [ll.DeepReservoir(**SMALL | {"layer_nodes": (8, 16, top)}) for top in (3, 5)]
    low, high = (net.fit(DATA.x_train, DATA.y_train).run.parameters for net in nets)
    for name in ("mask0", "mask1", "readout0", "readout1"):
        assert (low[name].weights == high[name].weights).all()


@pytest.mark.parametrize("spread", [0.4, 0.8])
def test_the_drive_is_held_at_the_chosen_spread(spread):
    net = ll.DeepReservoir(**SMALL, drive_spread=spread).fit(DATA.x_train, DATA.y_train)
    net.scores(DATA.x_test[:24])
    logged, arrays = net.run.history[-1].measures, net._prepare().layers.arrays
    for layer, nodes in enumerate(net.run.settings.layer_nodes):
        radians = arrays[f"drive{layer}"].reshape(-1, int(nodes)) * (np.pi / 128)
        assert radians.std(axis=0).mean() == pytest.approx(spread, rel=0.2)
        assert logged[f"spread (rad)/mask{layer}"] == pytest.approx(spread, rel=0.1)
        assert logged[f"clipped/mask{layer}"] < (0.001 if spread < 0.5 else 0.02)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (30, 1)])
def test_an_orthogonalised_update_keeps_directions_and_evens_out_gains(shape):
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=shape), full_matrices=False)
    matrix = np.float32(left * np.geomspace(1e3, 30, min(shape)) @ right)
    gains = left.T @ orthogonalised(matrix) @ right.T
    assert gains == pytest.approx(np.diag(np.diag(gains)), abs=1e-3)
    assert (abs(np.diag(gains) - 0.94) < 0.3).all()
    assert not orthogonalised(0 * matrix).any()


def test_muon_steps_as_pytorchs_does():
    """PyTorch's works in bfloat16."""
    random, start = np.random.default_rng(0), np.zeros((31, 12), np.float32)
    ours, theirs = Parameter.starting_at(start), torch.zeros(12, 30)
    optimiser = torch.optim.Muon([theirs], 0.04, weight_decay=0, momentum=0.9, ns_steps=4)
    for step in (1, 2, 3):
        gradient = np.float32(random.normal(size=start.shape))
        muon(ours, gradient, Coefficients.at(step, 0.01, 0, 1), 0.01)
        theirs.grad = torch.tensor(gradient[:-1].T)
        optimiser.step()
    assert distance(ours.weights[:-1], theirs.numpy().T) < 0.05


def test_the_benchmarks_convolutions_take_the_same_step():
    net = windowed(spread=1, optimiser="muon", loop=Loop("optical", 7, 0.3, 8, 8))
    inputs, labels, parameters = problem(net, 4)
    for mask in net.masks():
        parameters[mask.name].weights[:-1] /= np.linalg.norm(
            parameters[mask.name].weights[:-1], axis=0
        )
    peer = TorchWindows(net, parameters, 4, snr_db=200, threads=1)
    trainer, probabilities = take_steps(device(Ideal, net), net, inputs, labels, parameters)
    assert peer.train(inputs, labels, 1e-3, 0.2) == pytest.approx(probabilities, abs=1e-3)
    for layer, mask in zip(peer.layers, net.masks(), strict=True):
        start, ours = (each[mask.name].weights[:-1] for each in (parameters, trainer.parameters))
        assert distance(layer.mask.numpy().T - start, ours - start) < 0.1


def test_a_run_with_held_drives_resumes_and_reloads_exactly(tmp_path, monkeypatch):
    whole = ll.DeepReservoir(**SMALL).fit(DATA.x_train, DATA.y_train)
    epochs = ll.DeepReservoir._epochs

    def interrupted(net, examples):
        yield next(epochs(net, examples))
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(ll.DeepReservoir, "_epochs", interrupted)
        ll.DeepReservoir(**SMALL).fit(DATA.x_train, DATA.y_train, out=tmp_path)
    resumed = ll.DeepReservoir(progress=False).resume(DATA.x_train, DATA.y_train, tmp_path)
    assert resumed.run.weights_sha256 == whole.run.weights_sha256
    assert (ll.load_run(tmp_path).scores(DATA.x_test) == whole.scores(DATA.x_test)).all()


def test_one_measured_fibre_serves_layers_of_every_size():
    optics = {"delay": 41, "feedback_gain": 0.3, "bias": 0.7, "v_pi": 0.4}
    measured, nominal = (
        ll.DeepReservoir(**SMALL | {"epochs": 6}, **bench).fit(DATA.x_train, DATA.y_train)
        for bench in ({"optics": optics}, {})
    )
    assert measured.run.settings.layer_nodes == (3, 7, 16)
    assert measured.score(DATA.x_test, DATA.y_test) > nominal.score(DATA.x_test, DATA.y_test) - 0.05


def test_windows_find_a_line_wherever_it_is_in_a_spectrum():
    random = np.random.default_rng(0)
    y, axis = np.arange(800) % 2, np.arange(96)
    places, widths = random.uniform(12, 84, (800, 1)), np.where(y, 1.5, 3)[:, None]
    x = np.exp(-(((axis - places) / widths) ** 2)) / widths + random.normal(0, 0.02, (800, 96))
    windows = {"layer_nodes": (8, 16), "window": 3, "shrink": [4], "grid": 1, "drive_spread": 1}
    net = ll.DeepReservoir(rule="local", rate=0.01, epochs=10, progress=False, **windows)
    found = net.fit(x[:400], y[:400]).evaluate(x[400:], y[400:])
    assert found["accuracy"] > 0.95 and found["linear_accuracy"] < 0.65


@pytest.mark.parametrize(("angles", "mirrors"), [((45, 135), False), ((0, 90), True)])
def test_the_preset_mirrors_no_image_whose_class_that_would_change(angles, mirrors):
    random, y = np.random.default_rng(0), np.arange(800) % 2
    (down, right), turn = np.mgrid[:16, :16], np.radians(angles)[y][:, None, None]
    fringes = np.cos(down * np.sin(turn) + right * np.cos(turn) + random.uniform(0, 7, turn.shape))
    x = fringes[..., None] * [1, 0.5, 0.2] + random.normal(0, 0.3, (800, 16, 16, 3))
    net = ll.DeepReservoir(preset="best", nodes=32, epochs=3, progress=False).fit(x, y)
    assert net.run.settings.flip == mirrors and net.score(x, y) > 0.95


@pytest.mark.parametrize(("side", "batch", "group"), [(32, 120, 8), (140, 6, 6)])
def test_the_default_batch_fits_an_accumulator(side, batch, group):
    x, y = np.random.default_rng(0).normal(size=(8, side, side)), np.arange(8) % 2
    settings = ll.DeepReservoir(nodes=2, window=3, shrink=2, epochs=1).fit(x, y).run.settings
    assert (settings.batch, settings.group) == (batch, group)


def test_the_preset_leaves_muon_out_on_a_boards_cpu_and_says_so(caplog):
    assert preset_for({"preset": "best"}, "grey", (28, 28, 1), False)["optimiser"] == "muon"
    assert "optimiser" not in preset_for({"preset": "best"}, "grey", (28, 28, 1), True)
    assert "AdamW" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": 2}, "window must be odd"),
        ({"layer_nodes": [4, 2.5]}, "whole numbers"),
        ({"layer_nodes": [4, 4], "layers": 3}, "layer_nodes sets layers to 2"),
        ({"shrink": [2, 2]}, "shrink has 2 numbers"),
        ({"shrink": [8], "layers": 3}, "use fewer layers"),
        ({"window": 3, "merge": True}, "do not go with windows"),
        ({"window": 3, "layers": 1}, "there is one layer"),
        ({"optimiser": "muon", "rule": "readout"}, "trains no mask"),
    ],
)
def test_what_cannot_be_laid_out_is_refused(changes, message):
    with pytest.raises(ll.InputError, match=message):
        ll.DeepReservoir(epochs=1, **changes).fit(DATA.x_train[:20], DATA.y_train[:20])
