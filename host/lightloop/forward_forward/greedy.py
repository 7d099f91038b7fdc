"""Training, one layer after another.

A trained layer's outputs cross the physics once, and the next layer trains on what came out.
Positive and negative samples stop where no layer is left to train on them.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.data.augment import shifted
from lightloop.forward_forward.layer import KernelLayer
from lightloop.forward_forward.readout import fit_readout
from lightloop.forward_forward.settings import ForwardSettings
from lightloop.forward_forward.stack import PART, Cascade
from lightloop.training.epochs import Update, split_classes, train_epochs
from lightloop.training.goodness import (
    Judgement,
    by_class,
    by_difference,
    by_threshold,
    paired_labels,
)
from lightloop.training.losses import Figures
from lightloop.training.optimiser import Coefficients, Parameter, adamw
from lightloop.training.runs import Epoch, Run

_SCALE_SAMPLES = 256


def train_stack(
    run: Run[ForwardSettings], stack: Cascade, grids: Array, labels: Array, progress: bool
) -> Iterator[Epoch]:
    """Train the layers in turn, from where the run's history ends; then fit the readout.

    Yields each layer's epochs, and a last one for the readout.
    """
    if "readout" in run.fixed:
        return
    s, classes = run.settings, len(run.classes)
    table = bool(run.scaling.balance)
    held_out, kept = split_classes(labels, s, table)
    neutral, pairs, read = _embedded(stack, grids), None, []
    if s.goodness != "classes" and s.epochs:
        twice = paired_labels(labels[kept], classes, np.random.default_rng([s.seed, 4]))
        pairs = _embedded(stack, grids[kept].repeat(2, axis=0), twice)
    for index in range(s.layers):
        layer, parameters = stack.layer(index, neutral)
        done, title = len(run.history) - index * s.epochs, f"layer {index + 1}, epoch"
        train = partial(
            train_layer, s, layer, parameters, done=done, progress=progress, title=title
        )
        if pairs is None:
            yield from train(neutral, kept, labels)
        else:
            yield from train(pairs, np.arange(len(kept)), None)
        stack.fix_scale(index, neutral[kept[:_SCALE_SAMPLES]])
        if pairs is not None:
            pairs = stack.crossed(index, pairs, "pairs") if index + 1 < s.layers else None
        neutral = stack.crossed(index, neutral, "neutral")
        if s.layers - index <= s.readout_layers:
            read.append(neutral)
    began = time.perf_counter()
    readout = fit_readout(read, labels, classes, kept, held_out, table)
    run.fixed |= {"readout": readout.weights, "readout_trials": readout.trials}
    _, training, validation = readout.trials[readout.chosen].tolist()
    speed = len(kept) / (time.perf_counter() - began)
    yield Epoch(readout.loss, speed, training, validation if len(held_out) else None)


def train_layer(
    s: ForwardSettings,
    layer: KernelLayer,
    parameters: dict[str, Parameter],
    maps: Array,
    samples: Array,
    labels: Array | None,
    done: int = 0,
    progress: bool = False,
    title: str = "",
) -> Iterator[Epoch]:
    """Train one layer on its local loss, and yield its epochs.

    Without labels, each sample is a positive map and the negative one that follows it.
    """

    def step(update: Update) -> Figures:
        chosen = update.samples

        def judge(goodness: Array) -> Judgement:
            if labels is not None:
                return by_class(goodness, labels[chosen], s.sharpness)
            if s.goodness == "threshold":
                return by_threshold(goodness, s.threshold, s.sharpness)
            return by_difference(goodness, s.sharpness)

        rows = chosen if labels is not None else (2 * chosen[:, None] + [0, 1]).reshape(-1)
        batch = maps[rows]
        if s.shift:
            batch = np.moveaxis(shifted(np.moveaxis(batch, 1, 3), s.shift, update.random), 3, 1)
        weights = {name: parameter.weights for name, parameter in parameters.items()}
        figures, gradients = layer.gradients(weights, batch, judge)
        c = Coefficients.at(update.number, update.rate, s.decay, 1 / len(chosen))
        for name, p in parameters.items():
            p.weights, p.mean, p.square = adamw(p.weights, p.mean, p.square, gradients[name], c)
        return figures

    return train_epochs(s, samples, step, dict, min(done, s.epochs), progress, title)


def _embedded(stack: Cascade, grids: Array, labels: Array | None = None) -> Array:
    """Embed labels in all the grids, a part at a time, since scaling works in float64."""
    maps = np.empty((len(grids), *stack.embedded(grids[:1]).shape[1:]), np.float32)
    for part in split(len(grids), PART):
        maps[part] = stack.embedded(grids[part], None if labels is None else labels[part])
    return maps
