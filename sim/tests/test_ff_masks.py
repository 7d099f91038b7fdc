"""Forward-Forward for the deep reservoir's masks."""

import math

import numpy as np
import pytest
import torch

import lightloop as ll
from lightloop.calibration.session import Session
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.rules import ff_masks as masks
from lightloop.reservoir.trainer import Trainer, initial_parameters
from lightloop.training.goodness import paired_labels

DIGITS = ll.load("mnist-sample")
STEPS, INPUTS, CLASSES, NODES, IMAGES = 3, 5, 4, 40, 24


def gradients(device_name, capacity=None):
    """Of one step at no rate, with no feedback in the loop, so that g is the whole derivative."""
    chosen = {"rule": "ff-masks", "nodes": NODES, "gain": 0, "snr_db": 200, "group": 3}
    settings, device = resolve(chosen, session := Session(device_name)), session.device
    device.capacity = capacity or device.capacity
    network = build_network(settings, device.board, STEPS, INPUTS, CLASSES, input_range=2)
    trainer = Trainer(network, initial_parameters(network), device, IMAGES)
    assert (trainer.part < 2 * IMAGES) == bool(capacity)
    random = np.random.default_rng(0)
    x, y = random.uniform(-2, 2, (IMAGES, STEPS, INPUTS)), random.integers(CLASSES, size=IMAGES)
    trainer.train(device.quantise(x, 127 / 2), y, step=1, rate=0, decay=0)
    return {w.matrix.name: sums * w.gradient_unit for w, sums in trainer.gradients()}, trainer, x, y


@pytest.mark.parametrize(("device", "tolerance"), [("ideal", 0.01), ("model", 0.15)])
def test_each_mask_follows_the_gradient_of_its_own_loss(device, tolerance):
    found, trainer, x, y = gradients(device)
    labels = paired_labels(y, CLASSES, np.random.default_rng([0, 4, 1]))
    codes = 2 * np.eye(CLASSES)[labels, None].repeat(STEPS, axis=1)
    below, constant = torch.tensor(np.concatenate([x.repeat(2, axis=0), codes], axis=2)), 2
    for name in ("mask0", "mask1"):
        mask = torch.tensor(trainer.parameters[name].weights, dtype=float, requires_grad=True)
        states = torch.cos(below @ mask[:-1] + constant * mask[-1] + math.pi / 2)
        goodness = states.square().mean(dim=(1, 2))
        margins = masks.SHARPNESS * (goodness[::2] - goodness[1::2])
        torch.nn.functional.softplus(-margins).sum().backward()
        assert np.linalg.norm(found[name] - mask.grad.numpy()) < tolerance * mask.grad.norm()
        below = (states * masks.PASSED_ON / goodness.sqrt()[:, None, None]).detach()
        constant = 127 / 112


def test_a_small_memory_changes_nothing():
    whole, split = gradients("model")[0], gradients("model", capacity=32_000)[0]
    for name, gradient in whole.items():
        np.testing.assert_array_equal(split[name], gradient)


def test_it_learns_digits():
    net = ll.DeepReservoir(rule="ff-masks", nodes=24, epochs=2, batch=32, whiten=0.3)
    net.fit(DIGITS.x_train[:2000], DIGITS.y_train[:2000])
    assert net.score(DIGITS.x_test, DIGITS.y_test) > 0.75


@pytest.mark.parametrize(
    "bench",
    [
        {"loop": "emulated"},
        pytest.param({"board": "red-pitaya", "g": "physical", "settle": 2}, marks=pytest.mark.slow),
    ],
)
def test_rtl_and_model_give_the_same_weights(bench):
    def digest(device):
        sizes = {"nodes": 12, "epochs": 1, "batch": 20, "feed": "rows"}
        with ll.DeepReservoir(rule="ff-masks", device=device, **sizes, **bench) as net:
            return net.fit(DIGITS.x_train[:42, ::4], DIGITS.y_train[:42]).run.weights_sha256

    assert digest("rtl") == digest("model")
