"""The Forward-Forward paper's table and its Fig. 3, with the controls that the paper lacks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.messages import log
from lightloop.base.reports import drawing, table
from lightloop.data.sets import Dataset, load
from lightloop.errors import InputError
from lightloop.forward_forward.estimator import ForwardForward
from lightloop.forward_forward.layer import normalised
from lightloop.forward_forward.readout import fit_readout
from lightloop.peers.torch_blocks import lenet5, two_blocks
from lightloop.settings import Schedule
from lightloop.studies import Request, Result, mean_and_spread
from lightloop.studies.backpropagated import backpropagate
from lightloop.training.epochs import split_validation
from lightloop.training.ridge import linear

SEEDS = 5

_TRAINING, _TEST, _HELD_OUT = 5000, 1000, 0.2
_WIDTH = 2048  # what the optical network's readout sees


class Trial(NamedTuple):
    predictions: Array
    parameters: int
    operations: int
    curve: Array | None = None  # `RidgeClassifier.trials`


class Row(NamedTuple):
    title: str
    train: Callable[[Dataset, int], Trial]
    published: tuple[str, str, str] = ("", "", "")  # Oguz et al., Table 1


def _forward(data: Dataset, seed: int, **settings: Any) -> Trial:
    with ForwardForward(seed=seed, validation=_HELD_OUT, progress=False, **settings) as net:
        predictions = net.fit(data.x_train, data.y_train).predict(data.x_test)
        return Trial(predictions, *net.size(), net.run.fixed["readout_trials"])


def _backward(build: Callable[[int], Any], data: Dataset, seed: int) -> Trial:
    schedule = Schedule(epochs=10, batch=32, rate=3e-3, decay=0.1, validation=_HELD_OUT, seed=seed)
    return Trial(*backpropagate(build, data, schedule))


def _random_features(data: Dataset, seed: int) -> Trial:
    """Fit the same ridge readout to ReLUs of a fixed Gaussian projection of the pixels."""
    pixels = data.x_train[0].size
    projection = np.random.default_rng(seed).standard_normal((pixels, _WIDTH), np.float32)
    training, test = (
        normalised(np.maximum(normalised(x.reshape(-1, pixels).astype(np.float32)) @ projection, 0))
        for x in (data.x_train, data.x_test)
    )
    classes, labels = np.unique(data.y_train, return_inverse=True)
    held_out, kept = split_validation(len(labels), Schedule(validation=_HELD_OUT, seed=seed))
    weights = fit_readout([training], labels, len(classes), kept, held_out).weights
    operations = 2 * _WIDTH * (pixels + len(classes))
    return Trial(classes[linear(test, weights).argmax(axis=1)], weights.size, operations)


_digital = partial(_forward, transform="none", layers=3)
_best = partial(_forward, preset="best")
ROWS = {
    "backprop": Row(
        "2 conv, backpropagation", partial(_backward, two_blocks), ("91.8", "14,398", "143")
    ),
    "digital": Row("3 conv, Forward-Forward", _digital, ("90.8", "26,712", "204")),
    "optical": Row("2 conv and fibre, Forward-Forward", _forward, ("94.4", "24,638", "150")),
    "lenet": Row("LeNet-5, backpropagation", partial(_backward, lenet5), ("95.0", "61,706", "846")),
    "digital-untrained": Row("Control: 3 conv, untrained", partial(_digital, epochs=0)),
    "untrained": Row("Control: 2 conv and fibre, untrained", partial(_forward, epochs=0)),
    "linear": Row("Control: 2 conv and a linear fibre", partial(_forward, pulse_energy=0)),
    "random": Row(f"Control: {_WIDTH:,} random features", _random_features),
    "best": Row("`best`, with the delay loop", _best),
    "best-digital": Row("Control: `best` with no physics", partial(_best, transform="none")),
    "best-untrained": Row("Control: `best`, untrained", partial(_best, epochs=0)),
}


def reproduce(request: Request) -> Result:
    names = request.parts(ROWS)
    whole = load(request.data or "mnist-sample", request.limit)
    if whole.x_train.shape[1:] != (28, 28):
        raise InputError("the paper's networks take 28 x 28 grey images; give MNIST or its like")
    if len(whole.y_train) * _HELD_OUT < 1:
        raise InputError(f"a fifth of the images is held out; give at least {1 / _HELD_OUT:.0f}")
    draws = [_draw(whole, seed) for seed in range(SEEDS)]
    trials, values, lines = {}, {}, []
    for name in names:
        log.info(f"training {name}")
        title, train, (accuracy, parameters, operations) = ROWS[name]
        trials[name] = [train(data, seed) for seed, data in enumerate(draws)]
        first, pairs = trials[name][0], zip(trials[name], draws, strict=True)
        shares = [float((trial.predictions == data.y_test).mean()) for trial, data in pairs]
        values[name] = {
            "test_accuracy": float(np.mean(shares)),
            "by_seed": shares,
            "parameters": first.parameters,
            "operations": first.operations,
        }
        ours = mean_and_spread([100 * share for share in shares], 1)
        sizes = f"{first.parameters:,}", parameters, f"{first.operations / 1e3:,.0f}", operations
        lines.append([title, ours, accuracy, *sizes])
    if drawn := {name: trials[name] for name in trials if name in ("digital", "optical")}:
        _draw_figure(request, drawn, draws)
    held_out = int(len(draws[0].y_train) * _HELD_OUT)
    head = ["Network", "Test %", "Paper", "Parameters", "Paper", "Operations / 1,000", "Paper"]
    method = (
        f"Modelled. {len(draws[0].y_train) - held_out:,} training, {held_out:,} validation and "
        f"{len(draws[0].y_test):,} test images; mean ± standard deviation of {SEEDS} seeds."
    )
    return Result(values, table(head, lines), method)


def _draw(data: Dataset, seed: int) -> Dataset:
    """Pick training and test images at random, as many as the paper and the shipped sample have."""
    random = np.random.default_rng(seed)
    train = np.sort(random.permutation(len(data.y_train))[:_TRAINING])
    test = np.sort(random.permutation(len(data.y_test))[:_TEST])
    return Dataset(data.x_train[train], data.y_train[train], data.x_test[test], data.y_test[test])


def _draw_figure(request: Request, trials: dict[str, list[Trial]], draws: list[Dataset]) -> None:
    truth = np.concatenate([data.y_test for data in draws])
    with drawing(request.out / "forward-forward.png", 10, 4.2 * len(trials)) as figure:
        panels = figure.subplots(len(trials), 2, squeeze=False)
        for (left, right), (name, own) in zip(panels, trials.items(), strict=True):
            strengths, *shares = np.mean([np.asarray(trial.curve) for trial in own], axis=0).T
            for share, label in zip(shares, ("training", "validation"), strict=True):
                left.semilogx(strengths, 100 * share, ".-", label=label)
            left.set(title=ROWS[name].title, xlabel="ridge strength", ylabel="accuracy (%)")
            left.legend()
            left.grid(alpha=0.3)
            guesses = np.concatenate([trial.predictions for trial in own])
            _draw_confusion(right, truth, guesses)


def _draw_confusion(axes: Any, truth: Array, guesses: Array) -> None:
    classes, indices = np.unique([truth, guesses], return_inverse=True)
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, tuple(indices.reshape(2, -1)), 1)
    percent = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(percent, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(percent):
        if whole := math.floor(share + 0.5):
            colour = "white" if share > 50 else "black"
            axes.text(column, row, whole, ha="center", va="center", size=8, color=colour)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(range(len(classes)), classes)
    axes.set(title="test images (%), all seeds", xlabel="predicted", ylabel="true")
