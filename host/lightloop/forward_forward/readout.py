"""The ridge classifier that reads a network's last layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array, split
from lightloop.training.ridge import Candidates, Moments

MAX_FEATURES = 16384  # their sums and one factor take 4 GiB

STRENGTHS = np.logspace(-4, 1, 11)  # for each training sample, of features of variance 1
_PART = 1024


class RidgeClassifier(NamedTuple):
    weights: Array  # a row for each feature, and one for the bias
    trials: Array  # a row for each strength: it, the training and the validation accuracy
    chosen: int
    loss: float  # the mean squared error on the training samples


def fit_readout(
    maps: Sequence[Array], labels: Array, classes: int, kept: Array, held_out: Array
) -> RidgeClassifier:
    """Fit the `kept` samples, at the strength that does best on those `held_out`."""
    targets = np.eye(classes, dtype=np.float32)
    moments = Moments(sum(each[0].size for each in maps), classes)
    for part in split(len(kept), _PART):
        moments.add(features(maps, kept[part]), targets[labels[kept[part]]])
    strengths = STRENGTHS * len(kept)
    solutions = moments.solutions(strengths).astype(np.float32)

    def tried(samples: Array) -> tuple[Array, Candidates]:
        candidates, truth = Candidates(solutions), labels[samples]
        guesses = [
            candidates.judge(features(maps, samples[p]), targets[truth[p]]).argmax(axis=2)
            for p in split(len(samples), _PART)
        ]
        return (np.concatenate(guesses) == truth[:, None]).mean(axis=0), candidates

    (training, fitted), (validation, unseen) = tried(kept), tried(held_out)
    chosen, trials = unseen.best(), np.stack([strengths, training, validation], axis=1)
    return RidgeClassifier(solutions[chosen], trials, chosen, float(fitted.errors[chosen]))


def features(maps: Sequence[Array], samples: Array | slice = slice(None)) -> Array:
    return np.hstack([each.reshape(len(each), -1)[samples] for each in maps])
