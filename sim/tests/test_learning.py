"""The formula, `ideal` and `model`, each against the one before, over a whole training step."""

import math
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from lightloop.device.interface import Device
from lightloop.device.operations import Loop
from lightloop.errors import InputError
from lightloop.peers.reservoir import training_macs
from lightloop.peers.reservoirpy_forward import ReservoirPyForward
from lightloop.peers.torch_step import TorchStep
from lightloop.reservoir.trainer import Trainer, initial_parameters
from lightloop.studies.controls import Linearised
from lightloop.training.optimiser import Coefficients, Parameter, update, update_in_numpy
from lightloop_sim.ideal import Ideal
from lightloop_sim.twin.model import Model
from sim.tests.steps import device, distance, network, problem, seeded, take_steps


def first_step(opened, net, inputs, labels, parameters):
    """Probabilities and gradients. After one step, Adam's mean is a tenth of the gradient."""
    trainer, probabilities = take_steps(opened, net, inputs, labels, parameters)
    return probabilities, {w.matrix.name: 10 * w.parameter.mean for w in trainer.trained}


def loop_formula(net, drive, phase):
    """Each node's whole phase, for a drive of the shape (images, steps, nodes)."""
    phases = []
    for start in range(0, len(drive), net.group):
        group = []
        for j, u in enumerate(drive[start : start + net.group].ravel()):
            earlier = math.cos(group[j - net.loop.delay]) if j >= net.loop.delay else 0
            group.append(net.loop.gain * earlier + u + phase)
        phases += group
    return np.reshape(phases, drive.shape)


def formula(net, inputs, labels, parameters):
    """Probabilities, gradients, and the most that an error of 1 in g could move each gradient."""
    weights = {name: parameter.weights.astype(float) for name, parameter in parameters.items()}
    x, layers, scores, images = inputs.astype(float), [], 0, len(labels)
    for layer in range(net.layers):
        constant = 127 / 112 if layer else net.input_range
        if layer:
            x = np.concatenate([x[:, i :: net.merge] for i in range(net.merge)], axis=2)
        below = np.concatenate([x, np.full((*x.shape[:2], 1), constant)], axis=2)
        drive = below @ weights[f"mask{layer}"]
        phases = loop_formula(net, drive, net.phase)
        x, g = np.cos(phases), -np.sin(phases)
        if net.g == "physical":
            g = np.cos(loop_formula(net, drive, net.phase + math.pi / 2))
        size = max(net.pool // net.merge**layer, 1)
        pooling = np.kron(np.eye(x.shape[1] // size), np.ones(size)) / math.sqrt(size)
        pooled = (pooling @ x).reshape(images, -1)
        readout = "readout" if layer == net.layers - 1 else f"readout{layer}"
        if readout in weights:
            scores += pooled @ weights[readout].T
        layers.append((below, pooling, pooled, g, readout))
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    errors = (probabilities - np.eye(net.classes)[labels]) / images
    gradients, reach = {}, {}
    for layer, (below, pooling, pooled, g, readout) in enumerate(layers):
        gradients[readout] = gradients[f"feedback{layer}"] = errors.T @ pooled
        if net.rule != "readout":
            feedback = weights.get(f"feedback{layer}", weights.get(readout))
            fed = pooling.T @ (errors @ feedback).reshape(images, -1, net.nodes)
            gradients[f"mask{layer}"] = np.einsum("isk,isn->kn", below, fed * g)
            reach[f"mask{layer}"] = np.einsum("isk,isn->kn", abs(below), abs(fed))
    return probabilities, gradients, reach


@seeded
@given(
    ring=st.sampled_from([(12, 13), (12, 12), (12, 4), (12, 5), (12, 30), (1, 2), (37, 38)]),
    rule=st.sampled_from(["learned", "random", "readout"]),
    g=st.sampled_from(["estimated", "physical"]),
    images=st.integers(1, 11),
    layout=st.fixed_dictionaries(
        {
            "merge": st.sampled_from([1, 2]),
            "pool": st.sampled_from([1, 2, 4]),
            "readout": st.sampled_from(["last", "every"]),
        }
    ),
)
def test_ideal_follows_the_formula(ring, rule, g, images, layout):
    net = network(*ring, rule=rule, g=g, **layout)
    task = problem(net, images)
    probabilities, gradients = first_step(device(Ideal, net), net, *task)
    expected, expected_gradients, reach = formula(net, *task)
    assert probabilities == pytest.approx(expected, abs=1e-4)
    g_error = math.pi / 1024 * (g == "estimated")  # half an entry of the table
    for name, gradient in gradients.items():
        bound = g_error * reach.get(name, 0) + 1e-4 * abs(gradient).max()
        assert (abs(gradient - expected_gradients[name]) <= bound).all()


def test_a_folded_whitening_trains_like_whitened_inputs():
    net, random = network(), np.random.default_rng(2)
    inputs, labels, parameters = problem(net, 8)
    whitening = np.cov(random.normal(size=(5, 9))).astype(np.float32)
    plain, expected = take_steps(device(Ideal, net), net, inputs @ whitening, labels, parameters, 5)
    opened = device(Ideal, net)
    folded = Trainer(net, deepcopy(parameters), opened, 8, {"whitening": whitening})
    for step in range(1, 6):
        found = folded.train(opened.quantise(inputs, 127 / 2), labels, step, 1e-3, 0.2)
    assert found == pytest.approx(expected, abs=1e-3)
    moved = [t.parameters["mask0"].weights - parameters["mask0"].weights for t in (folded, plain)]
    assert distance(*moved) < 0.01


def test_deep_rate_scales_the_upper_masks_steps_alone():
    moves = []
    for net in (network(), network(deep_rate=0.25)):
        inputs, labels, start = problem(net, 8)
        trainer, _ = take_steps(device(Ideal, net), net, inputs, labels, start)
        moves.append(
            [abs(p.weights - start[n].weights).sum() for n, p in trainer.parameters.items()]
        )
    assert np.divide(moves[1], moves[0]) == pytest.approx([1, 0.25, 0.25, 1, 1, 1], rel=1e-3)


@pytest.mark.parametrize("changes", [{}, {"merge": 2, "readout": "every", "rule": "random"}])
def test_the_count_of_macs_is_what_the_device_is_given(changes):
    net, given = network(**changes), []
    opened = device(Ideal, net)
    opened.run = given.extend
    take_steps(opened, net, *problem(net, 3))
    assert sum(getattr(operation, "macs", 0) for operation in given) == 3 * training_macs(net)


@pytest.mark.parametrize("gain", [0, 0.7])
def test_the_linearised_control_is_a_linear_filter(gain):
    net = network(layers=1, loop=Loop("optical", 13, gain, 8, 8))
    inputs, labels, parameters = problem(net, 4)
    trainer, _ = take_steps(Linearised(), net, inputs, labels, parameters)
    mask = parameters["mask0"].weights
    drive = inputs @ mask[:-1] + net.input_range * mask[-1]
    expected = lfilter([1], [1, *[0] * 12, -gain], drive.ravel())
    assert trainer.layers.arrays["states0"].ravel() / 112 == pytest.approx(expected, abs=1e-4)


def test_the_ring_feeds_node_zero_from_the_last_node_two_steps_back():
    net = network(nodes=5, delay=6, layers=1, phase=math.pi / 2)
    parameters = initial_parameters(net)
    parameters["mask0"].weights[:] = np.eye(6, 5)
    inputs = np.zeros((1, 4, 5), np.float32)
    inputs[0, 0, 4] = 1
    trainer, _ = take_steps(device(Ideal, net), net, inputs, np.array([0]), parameters)
    states = trainer.layers.arrays["states0"].reshape(4, 5)
    assert np.argwhere(abs(states) > 1).tolist() == [[0, 4], [2, 0], [3, 1]]


def test_without_a_loop_the_last_masks_update_is_the_gradient_of_the_loss():
    net = network(layers=1, loop=Loop("optical", 13, 0.0, 8, 8))
    inputs, labels, parameters = problem(net, 6)
    gradient = first_step(device(Ideal, net), net, inputs, labels, parameters)[1]["mask0"]
    mask = parameters["mask0"].weights.astype(float)

    def loss(change):
        moved = parameters | {"mask0": Parameter(mask + change, None, None)}
        return -np.log(formula(net, inputs, labels, moved)[0][range(6), labels]).mean()

    nudges = 1e-5 * np.eye(mask.size).reshape(-1, *mask.shape)
    assert distance(gradient.ravel(), np.array([loss(d) - loss(-d) for d in nudges]) / 2e-5) < 5e-3


@pytest.mark.parametrize(("bits", "bound"), [(8, 0.1), (10, 0.025)])
@pytest.mark.parametrize("mode", ["optical", "digital", "emulated"])
@pytest.mark.parametrize(("rule", "g"), [("learned", "estimated"), ("random", "physical")])
def test_model_is_close_to_ideal(bits, bound, mode, rule, g):
    net = network(80, 81, mode, bits, rule=rule, g=g)
    task = problem(net, 30)
    probabilities, gradients = first_step(device(Model, net), net, *task)
    expected, expected_gradients = first_step(device(Ideal, net), net, *task)
    assert distance(probabilities, expected) < bound
    for name, gradient in gradients.items():
        assert distance(gradient, expected_gradients[name]) < bound, name


@pytest.mark.parametrize("limits", [{"capacity": 14_000}, {"slices": 2}])
@pytest.mark.parametrize("g", ["estimated", "physical"])
def test_a_split_batch_gives_the_same_weights_with_noise_on(limits, g):
    net = network(g=g)
    task = problem(net, 30)
    whole, _ = take_steps(device(Model, net, 24), net, *task, steps=3)
    split, _ = take_steps(device(Model, net, 24, **limits), net, *task, steps=3)
    assert (split.part < whole.part) == ("capacity" in limits)
    for name, parameter in whole.parameters.items():
        assert (parameter.weights == split.parameters[name].weights).all()
    operands = np.random.default_rng(0).integers(-127, 127, (70, 4, 5), np.int8)
    assert (whole.scores(operands) == split.scores(operands)).all()


def test_a_readout_too_long_for_one_accumulator_is_summed_in_spans():
    net = network(300, 301, bits=10, steps=30, layers=1)
    inputs, labels, parameters = problem(net, 2)
    parameters["readout"].weights /= 10
    trainer, probabilities = take_steps(device(Model, net), net, inputs, labels, parameters)
    assert len(trainer.layers.arrays["scores"]) == 2
    assert probabilities == pytest.approx(formula(net, inputs, labels, parameters)[0], abs=0.005)


def test_what_cannot_fit_is_refused():
    net = network()
    with pytest.raises(InputError, match="batch of at most 32764"):
        Trainer(net, initial_parameters(net), device(Model, net), 40_000)
    with pytest.raises(InputError, match="device memory"):
        Trainer(net, initial_parameters(net), device(Model, net, capacity=5000), 8)


def test_the_benchmarks_other_peers_give_the_same_scores():
    net = network(loop=Loop("optical", 13, 0, 8, 8))
    inputs, _, parameters = problem(net, 8)
    opened = device(Ideal, net)
    expected = Trainer(net, parameters, opened, 8).scores(opened.quantise(inputs, 127 / 2))
    assert (
        distance(TorchStep(net, parameters, 8, 200, 1, "bfloat16").scores(inputs), expected) < 0.03
    )
    # ReservoirPy's constant input is 1.
    for layer, constant in enumerate((2, 127 / 112, 127 / 112)):
        parameters[f"mask{layer}"].weights[-1] *= constant
    assert distance(ReservoirPyForward(net, parameters).scores(inputs), expected) < 1e-3


def test_the_benchmarks_pytorch_step_is_the_same_step():
    net = network()
    inputs, labels, parameters = problem(net, 8)
    peer = TorchStep(net, parameters, 8, snr_db=200, threads=1)
    results = [peer.train(inputs, labels, 1e-3, 0.2) for _ in range(10)]
    trainer, probabilities = take_steps(device(Ideal, net), net, inputs, labels, parameters, 10)
    assert results[-1] == pytest.approx(probabilities, abs=1e-3)
    for name, start in parameters.items():
        moved = trainer.parameters[name].weights - start.weights
        assert distance(peer.weights[name].numpy() - start.weights, moved) < 0.03


@seeded
@given(
    seed=st.integers(0, 2**32 - 1),
    size=st.sampled_from([1, 33, 8193, 300_000]),
    bits=st.sampled_from([8, 10]),
    unit=st.sampled_from([1e-12, 1e-6, 1.0]),
)
def test_a_boards_numpy_rounds_like_the_compiled_kernels(seed, size, bits, unit):
    random, model = np.random.default_rng(seed), device(Model, network(bits=bits))
    compiled = Parameter.starting_at(random.normal(size=(1, size)))
    plain = deepcopy(compiled)
    for step in (1, 2, 3):
        sums = random.integers(-(2**31), 2**31, (1, size), np.int32) >> random.integers(0, 31)
        coefficients = Coefficients.at(step, 1e-3, 0.3, unit)
        peak = update(compiled, sums, coefficients)
        assert peak == update_in_numpy(*(a[0] for a in (*vars(plain).values(), sums)), coefficients)
    assert all(a.tobytes() == vars(plain)[part].tobytes() for part, a in vars(compiled).items())
    for values, scale in ((plain.weights, 127 / peak), (np.arange(-254, 255), 0.5)):
        assert (model.quantise(values, scale) == Device.quantise(model, values, scale)).all()
