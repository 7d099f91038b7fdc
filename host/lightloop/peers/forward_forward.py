"""The Forward-Forward paper's optical network, beside the same in PyTorch.

Both sides send their activity through the same modelled fibre, which is also timed alone.
"""

import math

import numpy as np
import torch

from lightloop.base.arrays import Array
from lightloop.data.sets import load
from lightloop.forward_forward.estimator import ForwardForward
from lightloop.forward_forward.greedy import train_layer
from lightloop.forward_forward.readout import STRENGTHS
from lightloop.forward_forward.settings import ForwardSettings
from lightloop.forward_forward.stack import PART, Cascade
from lightloop.forward_forward.transforms import through_fibre
from lightloop.peers.race import OURS, Entrant, Jobs, race
from lightloop.peers.torch_blocks import SIDE, block, threshold_loss
from lightloop.training.goodness import paired_labels

_SETTINGS = ForwardSettings(validation=0.2, depth=math.pi)
_KEPT, _FEW = 4000, 512


def compare(seconds: float) -> Jobs:
    x, y, *_ = load("mnist-sample")
    net = ForwardForward(validation=_SETTINGS.validation, progress=False)
    stack, fibre = Cascade(net.fit(x[:_FEW], y[:_FEW]).run, None), through_fibre(_SETTINGS)
    labels = paired_labels(y[:_KEPT], len(net.run.classes), np.random.default_rng(0))
    neutral = stack.embedded(x[..., None])
    pairs = stack.embedded(x[:_KEPT, ..., None].repeat(2, axis=0), labels)
    few, steps = pairs[: 2 * _FEW], _FEW * _SETTINGS.epochs
    frames = np.random.default_rng(0).random((_FEW, 1, SIDE, SIDE), np.float32)

    def our_steps() -> object:
        return list(train_layer(_SETTINGS, *stack.layer(0, few), few, np.arange(_FEW), None))

    steps_of = {OURS: our_steps, "torch_float32": lambda: _train_block(torch.from_numpy(few))}
    runs_of = {OURS: lambda: net.fit(x, y), "torch_float32": lambda: _fit(neutral, pairs, y)}
    return {
        "training": race({name: Entrant(f, steps) for name, f in steps_of.items()}, seconds),
        "whole_run": race({name: Entrant(f, _KEPT) for name, f in runs_of.items()}, seconds, 1),
        "fibre": race({OURS: Entrant(lambda: fibre(frames, 0, 0), _FEW)}, seconds),
    }


def _train_block(pairs: torch.Tensor) -> torch.nn.Module:
    s, layer = _SETTINGS, block()
    optimiser = torch.optim.AdamW(layer.parameters(), s.rate, weight_decay=s.decay, fused=True)
    for _ in range(s.epochs):
        for chosen in torch.split(torch.randperm(len(pairs) // 2), s.batch):
            maps = pairs.reshape(-1, 2, *pairs.shape[1:])[chosen].flatten(0, 1)
            optimiser.zero_grad()
            threshold_loss(layer(maps), s.threshold, s.sharpness).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    return layer


def _fit(first_neutral: Array, first_pairs: Array, labels: Array) -> torch.Tensor:
    """Train the whole network in PyTorch as Lightloop does. Returns the readout's weights."""
    fibre, read = through_fibre(_SETTINGS), []
    neutral, pairs = torch.from_numpy(first_neutral), torch.from_numpy(first_pairs)

    @torch.no_grad()
    def crossed(layer: torch.nn.Module, maps: torch.Tensor) -> torch.Tensor:
        frames = (layer(part).clamp(max=1).numpy() for part in torch.split(maps, PART))
        return torch.from_numpy(np.concatenate([fibre(each, 0, 0) for each in frames]))

    for later_layers in reversed(range(_SETTINGS.layers)):
        layer = _train_block(pairs)
        pairs = crossed(layer, pairs) if later_layers else pairs
        neutral = crossed(layer, neutral)
        read.append(torch.nn.functional.layer_norm(neutral.flatten(1), (SIDE * SIDE,)))
    x, y = torch.hstack(read), torch.eye(int(labels.max()) + 1)[labels.astype(int)]
    x, y = x - x[:_KEPT].mean(dim=0), y - y[:_KEPT].mean(dim=0)
    gram, cross = x[:_KEPT].T @ x[:_KEPT], x[:_KEPT].T @ y[:_KEPT]
    systems = (gram + strength * _KEPT * torch.eye(len(gram)) for strength in STRENGTHS)
    candidates = [torch.cholesky_solve(cross, torch.linalg.cholesky(each)) for each in systems]
    return min(candidates, key=lambda weights: float(torch.dist(x[_KEPT:] @ weights, y[_KEPT:])))
