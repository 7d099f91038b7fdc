"""The Forward-Forward paper's networks in PyTorch: its controls, and the peer for `bench`."""

import torch
from torch import nn

SIDE = 32


def block() -> nn.Sequential:
    """Build PyTorch's equivalent of the default `KernelLayer`, with its layer norm."""
    return nn.Sequential(
        nn.LayerNorm([1, SIDE, SIDE]), nn.Conv2d(1, 1, 5, padding=8, dilation=4), nn.ReLU()
    )


def two_blocks(classes: int) -> nn.Sequential:
    return nn.Sequential(block(), block(), nn.Flatten(), nn.Linear(SIDE * SIDE, classes))


def lenet5(classes: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
    )


def threshold_loss(activity: torch.Tensor, threshold: float, sharpness: float) -> torch.Tensor:
    """Return the mean threshold loss per pair. Positive and negative samples alternate."""
    margins = (activity.square().flatten(1).mean(dim=1) - threshold).reshape(-1, 2) * sharpness
    return (nn.functional.softplus(-margins[:, 0]) + nn.functional.softplus(margins[:, 1])).mean()
