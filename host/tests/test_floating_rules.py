"""The rules and the layers, against finite differences and the paper's equations."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightloop.float_networks.activations import activation, noisy
from lightloop.float_networks.diffractive import Plate
from lightloop.float_networks.freespace import FreeSpace
from lightloop.float_networks.layers import product
from lightloop.float_networks.mesh import phase_gradient, unitary
from lightloop.float_networks.networks import Blueprint
from lightloop.float_networks.rules import Stack
from lightloop.float_networks.settings import FloatSettings
from lightloop.training.optimiser import Parameter

quick = settings(max_examples=20, deadline=None, derandomize=True)
NETWORKS = ("dense", "elm", "reservoir", "mesh")


def small(network, rule, nodes=7):
    """A stack in float64 whose readout is not zero, its fixed arrays, an input and an error."""
    chosen = FloatSettings.resolve({"network": network, "rule": rule, "nodes": nodes, "layers": 3})
    plan, random = Blueprint(chosen, (3, 2, 1), classes=4), np.random.default_rng(1)
    parameters, fixed = plan.initial()
    for each in parameters.values():
        each.weights = each.weights + random.normal(0, 0.3, each.weights.shape)
    fixed = {name: array.astype(float) for name, array in fixed.items()}
    inputs = plan.feed(random.normal(size=(5, 3, 2, 1))).astype(float)
    return plan.stack(parameters, fixed), fixed, inputs, random.normal(size=(4, 5))


def gradients(stack, error, g):
    return {layer.name: layer.gradient(delta) for layer, delta in stack.deltas(error, g)}


def differences(loss, weights):
    slopes = np.empty_like(weights)
    for index, weight in np.ndenumerate(weights):
        weights[index] = weight + 1e-6
        above = loss()
        weights[index] = weight - 1e-6
        slopes[index] = (above - loss()) / 2e-6
        weights[index] = weight
    return slopes


@pytest.mark.parametrize("name", ["cos", "tanh", "random"])
@pytest.mark.parametrize(("network", "nodes"), [*((each, 7) for each in NETWORKS), ("mesh", 6)])
def test_backpropagation_matches_finite_differences(network, nodes, name):
    (stack, _, inputs, error), (f, derivative) = small(network, "backprop", nodes), activation(name)
    stack.forward(inputs, f)
    found = gradients(stack, error, derivative)
    assert {"layer1", "layer3", "readout"} <= set(found)
    assert ("layer2" in found) == (network != "elm")
    for layer, gradient in found.items():
        weights = stack.parameters[layer].weights
        slopes = differences(lambda: np.vdot(error, stack.forward(inputs, f)), weights)
        assert abs(slopes).max() > 1e-3
        assert gradient == pytest.approx(slopes, rel=1e-6, abs=1e-6)


def test_backpropagation_through_phase_plates_matches_finite_differences():
    random, gap = np.random.default_rng(0), FreeSpace(6, 20e-6, 1.5e-6, 1e-3)
    plates = [Plate(f"layer{n}", random.normal(size=(6, 6)), gap) for n in range(3)]
    stack = Stack(
        plates, {p.name: Parameter.starting_at(p.weights) for p in plates}, "backprop", list
    )
    source, target = random.normal(size=(2, 2, 6, 6)) + 1j * random.normal(size=(2, 2, 6, 6))

    def miss():
        return gap.forward(stack.forward(source, None)) - target

    found = gradients(stack, gap.adjoint(2 * miss()), None)
    for plate in plates:
        slopes = differences(lambda: np.sum(abs(miss()) ** 2), plate.weights)
        assert found[plate.name] == pytest.approx(slopes, abs=1e-6)


def test_adfa_in_a_reservoir_is_eqs_6_to_10():
    stack, fixed, inputs, error = small("reservoir", "adfa")
    scores = stack.forward(inputs, np.cos)
    found, below = gradients(stack, error, np.tanh), inputs
    for number, name in enumerate(["layer1", "layer2", "layer3"]):
        mask, state, states, expected = stack.parameters[name].weights, np.zeros((7, 5)), [], 0
        for n in range(3):
            fed = np.vstack([below[:, n], np.ones(5)])
            drive = fixed[f"recurrence_{name}"] @ state + mask @ fed
            states.append(state := np.cos(drive))
            expected += (fixed["feedback"][number, n::3] @ error * np.tanh(drive)) @ fed.T
        assert found[name] == pytest.approx(expected)
        below = np.stack(states, axis=1)
    features = np.vstack([below.reshape(-1, 5), np.ones(5)])
    assert scores == pytest.approx(stack.parameters["readout"].weights @ features)
    assert found["readout"] == pytest.approx(error @ features.T)


@pytest.mark.parametrize("network", NETWORKS)
def test_direct_feedback_reads_no_weight_above_a_layer(network):
    found = []
    for scale in (1, -3):
        stack, _, inputs, error = small(network, "adfa")
        for layer in stack.layers[1:]:
            layer.weights *= scale
        stack.forward(inputs, np.cos)
        found.append(gradients(stack, error, np.tanh))
    assert (found[0]["layer1"] == found[1]["layer1"]).all()
    assert not np.allclose(found[0]["layer3"], found[1]["layer3"])


def test_a_reversed_g_turns_every_second_layer_of_backpropagation_round():
    stack, _, inputs, error = small("dense", "backprop-g")
    stack.forward(inputs, np.cos)
    angles = stack.angles(error, np.sin, activation("cos").derivative)
    assert angles == pytest.approx({"layer1": 180, "layer2": 0, "layer3": 180}, abs=1e-4)


@quick
@given(st.integers(2, 64), st.sampled_from([np.float32, np.float64]), st.integers(0, 999))
def test_the_mesh_is_unitary_to_rounding(ports, dtype, seed):
    matrix = unitary(np.random.default_rng(seed).uniform(-9, 9, ports**2).astype(dtype))
    assert matrix.real.dtype == dtype
    assert abs(matrix.conj().T @ matrix - np.eye(ports)).max() < 20 * np.finfo(dtype).eps


def test_one_interferometer_is_eq_s1():
    cos, sin, turn = math.cos(0.3), math.sin(0.3), np.exp(1.1j)
    expected = np.diag(np.exp([0.5j, 2j])) @ [[turn * cos, -turn * sin], [sin, cos]]
    assert unitary(np.array([0.3, 1.1, 0.5, 2])) == pytest.approx(expected)


def test_a_mesh_takes_an_image_as_the_means_of_its_blocks():
    plan = Blueprint(FloatSettings.resolve({"network": "mesh"}), (28, 28, 1), 10)
    image = np.random.default_rng(0).random((28, 28))
    blocks = np.kron(image, np.ones((2, 2))).reshape(8, 7, 8, 7).mean(axis=(1, 3))
    assert plan.feed(image[None, ..., None])[:, 0] == pytest.approx(blocks.ravel(), abs=1e-6)


def test_the_recurrence_has_about_the_spectral_radius_asked_for():
    plan = Blueprint(FloatSettings.resolve({"network": "reservoir", "gain": 0.5}), (2, 2, 1), 2)
    radius = abs(np.linalg.eigvals(plan.initial()[1]["recurrence_layer1"])).max()
    assert radius == pytest.approx(0.5, rel=0.1)


def test_noise_has_its_deviation():
    values = noisy(np.cos, 0.1, np.random.default_rng(0))(np.zeros(10_000, np.float32))
    assert (values.mean(), values.std()) == pytest.approx((1, 0.1), abs=0.003)


@quick
@given(st.tuples(*[st.integers(1, 4)] * 3), st.tuples(*[st.sampled_from("CF")] * 2))
def test_the_product_takes_any_layout(sizes, orders):
    (m, k, n), random = sizes, np.random.default_rng(0)
    a, b = (
        np.asarray(random.random(s), order=o) for s, o in zip([(m, k), (k, n)], orders, strict=True)
    )
    assert product(a, b) == pytest.approx(a @ b)
    assert product(a[::2], b[:, ::-1]) == pytest.approx(a[::2] @ b[:, ::-1])


def test_a_meshs_gradient_does_not_depend_on_where_its_arrays_lie():
    random = np.random.default_rng(0)
    phases = random.uniform(-3, 3, 24**2).astype(np.float32)
    matrix, gradient = unitary(phases), unitary(phases[::-1].copy())
    clutter, results = [], set()
    for size in random.integers(1, 10_000, 300):
        clutter.append(np.empty(size, np.uint8))
        results.add(phase_gradient(phases, matrix, gradient).tobytes())
    assert len(results) == 1
