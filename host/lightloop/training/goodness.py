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
    """Positive samples should be above the threshold, and negative ones below. They alternate."""
    signs = np.resize(np.array([1, -1], goodness.dtype), goodness.shape)
    figures, slopes = _logistic(signs * (goodness - threshold), sharpness)
    return Judgement(figures, signs * slopes)


def by_difference(goodness: Array, sharpness: float) -> Judgement:
    """Each positive sample should be above the negative one that follows it."""
    figures, slopes = _logistic(goodness[:, ::2] - goodness[:, 1::2], sharpness)
    return Judgement(figures, np.stack([slopes, -slopes], axis=2).reshape(goodness.shape))


def by_class(goodness: Array, labels: Array, sharpness: float) -> Judgement:
    """Each class has a group of units, which should be above the others. No label is embedded."""
    probabilities = softmax(sharpness * goodness.T)
    slopes = sharpness * output_errors(probabilities, labels).T
    return Judgement(classified(probabilities, labels), slopes)


def paired_labels(labels: Array, classes: int, random: np.random.Generator) -> Array:
    """Each label for a positive sample, followed by any of the others for a negative one."""
    wrong = (labels + random.integers(1, classes, len(labels))) % classes
    return np.ravel([labels, wrong], "F")


def label_codes(labels: Array | None, count: int, classes: int) -> Array:
    """One-hot rows. Without labels, the neutral code: their mean."""
    if labels is None:
        return np.full((count, classes), 1 / classes, np.float32)
    return np.asarray(np.eye(classes, dtype=np.float32)[labels])


def _logistic(margins: Array, sharpness: float) -> tuple[Figures, Array]:
    losses = np.logaddexp(0, -sharpness * margins)
    figures = {"loss": float(losses.mean()), "train_accuracy": float((margins > 0).mean())}
    return figures, sharpness * np.expm1(-losses)
