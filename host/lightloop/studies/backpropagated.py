"""The Forward-Forward paper's controls that train by backpropagation, in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from lightloop.base.arrays import Array
from lightloop.data.sets import Dataset
from lightloop.peers.torch_blocks import SIDE
from lightloop.settings import Schedule
from lightloop.training.epochs import Update, split_validation, train_epochs
from lightloop.training.losses import Figures


def backpropagate(
    build: Callable[[int], torch.nn.Module], data: Dataset, schedule: Schedule
) -> tuple[Array, int, int]:
    """Train a network by backpropagation, and keep its best epoch on validation data.

    Returns its test predictions, its parameter count and its operations for one image.
    """
    classes, indices = np.unique(data.y_train, return_inverse=True)
    mean, deviation = data.x_train.mean(), data.x_train.std()
    x, x_test = (_padded((each - mean) / deviation) for each in (data.x_train, data.x_test))
    labels, (held_out, kept) = torch.from_numpy(indices), split_validation(len(x), schedule)
    with torch.random.fork_rng([]):
        torch.manual_seed(schedule.seed)
        network = build(len(classes))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=schedule.decay)

    def step(update: Update) -> Figures:
        optimiser.param_groups[0]["lr"] = update.rate
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x[update.samples]), labels[update.samples])
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        return {"loss": loss.item()}

    @torch.no_grad()
    def guesses(images: torch.Tensor) -> Array:
        return np.asarray(network(images).argmax(dim=1))

    best, kept_state = -1.0, network.state_dict()
    for _ in train_epochs(schedule, kept, step, dict, 0, progress=False):
        if (accuracy := (guesses(x[held_out]) == indices[held_out]).mean()) > best:
            best, kept_state = accuracy, {k: v.clone() for k, v in network.state_dict().items()}
    network.load_state_dict(kept_state)
    with FlopCounterMode(display=False) as counter:
        guesses(x[:1])
    norms = sum(isinstance(module, torch.nn.LayerNorm) for module in network.modules())
    operations = counter.get_total_flops() + 2 * norms * SIDE * SIDE
    return classes[guesses(x_test)], sum(p.numel() for p in network.parameters()), operations


def _padded(images: Array) -> torch.Tensor:
    margin = (SIDE - images.shape[1]) // 2
    padded = np.pad(images, ((0, 0), (margin, margin), (margin, margin)), "edge")
    return torch.from_numpy(padded[:, None]).float()
