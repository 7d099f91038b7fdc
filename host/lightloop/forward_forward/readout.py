"""The ridge classifier that reads a network's last layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.training.ridge import Moments

MAX_FEATURES = 16384  # their sums and one factor take 4 GiB

STRENGTHS = np.logspace(-4, 1, 11)  # for each training sample, of features of variance 1
_PART = 1024


class Readout(NamedTuple):
    weights: Array  # a row for each feature, and one for the bias
    trials: Array  # a row for each strength: it, the training and the validation accuracy
    chosen: int
    loss: float  # the mean squared error on the training samples


def fit_readout(
    maps: Sequence[Array], labels: Array, classes: int, kept: Array, held_out: Array
) -> Readout:
    """The strength with the least squared error on `held_out`, which is steadier than accuracy."""
    targets = np.eye(classes, dtype=np.float32)
    moments = Moments(sum(each[0].size for each in maps), classes)
    for part in split(len(kept), _PART):
        moments.add(features(maps, kept[part]), targets[labels[kept[part]]])
    strengths = STRENGTHS * len(kept)
    candidates = moments.solutions(strengths).astype(np.float32)
    side_by_side = np.hstack(list(candidates))

    def tried(samples: Array) -> tuple[Array, Array]:
        parts = [
            scores(features(maps, samples[p]), side_by_side) for p in split(len(samples), _PART)
        ]
        outputs = np.concatenate(parts).reshape(len(samples), -1, classes)
        truth = labels[samples, None]
        errors = np.square(outputs - targets[truth]).mean(axis=(0, 2))
        return (outputs.argmax(axis=2) == truth).mean(axis=0), errors

    (training, losses), (validation, errors) = tried(kept), tried(held_out)
    chosen = int(errors.argmin())
    trials = np.stack([strengths, training, validation], axis=1)
    return Readout(candidates[chosen], trials, chosen, float(losses[chosen]))


def features(maps: Sequence[Array], samples: Array | slice = slice(None)) -> Array:
    return np.hstack([each.reshape(len(each), -1)[samples] for each in maps])


def scores(features: Array, weights: Array) -> Array:
    return np.asarray(features @ weights[:-1] + weights[-1])
