"""Forward-Forward's local losses, and the labels that positive and negative samples carry.

A sample's goodness is the mean square of a layer's activity. Each loss takes goodness with the
shape (groups of units, samples), and gives its own slope with respect to that.
"""

from typing import NamedTuple

import numpy as np

from lightloop.base.arrays import Array
from lightloop.training.losses import Figures, classified, output_errors, softmax


class Judgement(NamedTuple):
    figures: Figures
    slopes: Array  # of the loss, summed over the batch


def by_threshold(goodness: Array, threshold: float, sharpness: float) -> Judgement:
    """Compute a loss that wants positive samples above the threshold and negative ones below.

    Positive and negative samples alternate.
    """
    signs = np.resize(np.array([1, -1], goodness.dtype), goodness.shape)
    figures, slopes = _logistic(signs * (goodness - threshold), sharpness)
    return Judgement(figures, signs * slopes)


def by_difference(goodness: Array, sharpness: float) -> Judgement:
    """Compute a loss that wants each positive sample above the negative one after it."""
    figures, slopes = _logistic(goodness[:, ::2] - goodness[:, 1::2], sharpness)
    return Judgement(figures, np.stack([slopes, -slopes], axis=2).reshape(goodness.shape))


def by_class(goodness: Array, labels: Array, sharpness: float) -> Judgement:
    """Compute the cross-entropy over groups of units, one for each class. No label is embedded."""
    probabilities = softmax(sharpness * goodness.T)
    slopes = sharpness * output_errors(probabilities, labels).T
    return Judgement(classified(probabilities, labels), slopes)


def paired_labels(labels: Array, classes: int, random: np.random.Generator) -> Array:
    """Follow each true label, for a positive sample, with a random wrong one for a negative."""
    wrong = (labels + random.integers(1, classes, len(labels))) % classes
    return np.ravel([labels, wrong], "F")


def label_codes(labels: Array | None, count: int, classes: int) -> Array:
    """Encode labels as one-hot rows. Without labels, give the neutral code: their mean."""
    if labels is None:
        return np.full((count, classes), 1 / classes, np.float32)
    return np.asarray(np.eye(classes, dtype=np.float32)[labels])


def _logistic(margins: Array, sharpness: float) -> tuple[Figures, Array]:
    losses = np.logaddexp(0, -sharpness * margins)
    figures = {"loss": float(losses.mean()), "train_accuracy": float((margins > 0).mean())}
    return figures, sharpness * np.expm1(-losses)
