"""A Forward-Forward layer and its losses, against PyTorch's autograd."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from lightloop.forward_forward.layer import KernelLayer, normalised
from lightloop.peers.torch_blocks import block, threshold_loss
from lightloop.training.goodness import by_class, by_difference, by_threshold, paired_labels

LABELS = np.array([0, 1, 1, 0])


def mean_square(activity, groups=1):
    return activity.reshape(len(activity), groups, -1).square().mean(dim=2)


LOSSES = {
    "threshold": (
        partial(by_threshold, threshold=0.7, sharpness=3),
        lambda activity: 2 * threshold_loss(activity, 0.7, 3),
    ),
    "difference": (
        partial(by_difference, sharpness=3),
        lambda a: functional.softplus(3 * (mean_square(a[1::2]) - mean_square(a[::2]))).sum(),
    ),
    "classes": (
        partial(by_class, labels=LABELS, sharpness=3),
        lambda a: functional.cross_entropy(
            3 * mean_square(a, 2), torch.tensor(LABELS), reduction="sum"
        ),
    ),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    sees=st.tuples(st.integers(1, 3), st.integers(2, 9), st.integers(2, 9)),
    size=st.sampled_from([1, 3, 5]),
    dilation=st.integers(1, 5),
    pool=st.integers(1, 2),
    affine=st.booleans(),
    loss=st.sampled_from(sorted(LOSSES)),
)
def test_outputs_and_gradients_are_autograds(sees, size, dilation, pool, affine, loss):
    random, (judge, reference) = np.random.default_rng(0), LOSSES[loss]
    layer = KernelLayer(sees, 4, size, dilation, pool, affine, groups=1 + (loss == "classes"))
    weights = {n: random.normal(0, 0.4, w.shape) for n, w in layer.initial_weights(random).items()}
    maps = random.normal(size=(4, *sees))
    own = {name: torch.tensor(each, requires_grad=True) for name, each in weights.items()}
    signal = torch.tensor(maps)
    if affine:
        gain, bias = (own[name].permute(3, 1, 0, 2) for name in ("norm_gain", "norm_bias"))
        signal = signal * gain + bias
    kernels = own["kernels"].permute(0, 3, 1, 2)
    activity = functional.conv2d(signal, kernels, own["bias"].flatten(), 1, "same", dilation).relu()
    reference(activity).backward()

    layer.gradients(weights, maps + 1, judge)  # must leave nothing behind in the layer's memory
    _, gradients = layer.gradients(weights, maps, judge)
    pooled = functional.max_pool2d(activity, pool).detach()
    np.testing.assert_allclose(layer.output(weights, maps), pooled, atol=1e-12)
    assert gradients.keys() == own.keys()
    for name, each in own.items():
        np.testing.assert_allclose(gradients[name], each.grad, atol=1e-8)


def test_the_peer_in_pytorch_is_the_papers_layer():
    peer, layer = block(), KernelLayer((1, 32, 32), 1, 5, 4, affine=True)
    maps = np.random.default_rng(0).normal(3, 2, (2, 1, 32, 32)).astype(np.float32)
    weights = layer.initial_weights(np.random.default_rng(0))
    weights["kernels"] = peer[1].weight.detach().permute(0, 2, 3, 1).numpy()
    weights["bias"] += peer[1].bias.item()
    expected = peer(torch.tensor(maps)).detach()
    np.testing.assert_allclose(layer.output(weights, normalised(maps)), expected, atol=1e-5)


def test_normalising_hides_the_goodness():
    maps = np.random.default_rng(0).random((3, 2, 4, 4), np.float32)
    np.testing.assert_allclose(normalised(maps * 7), normalised(maps), atol=1e-5)
    np.testing.assert_allclose(np.square(normalised(maps)).mean(axis=(1, 2, 3)), 1, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_a_negative_sample_carries_every_label_but_the_true_one(classes):
    labels = np.arange(5000) % classes
    pairs = paired_labels(labels, classes, np.random.default_rng(0)).reshape(-1, 2)
    assert (pairs[:, 0] == labels).all()
    seen = np.zeros((classes, classes), bool)
    seen[pairs[:, 0], pairs[:, 1]] = True
    assert (seen != np.eye(classes)).all()
