"""The cross-entropy loss."""

import numpy as np

from lightloop.base.arrays import Array

#: Fields of `Epoch` by name. Other names become its measures.
Figures = dict[str, float]


def softmax(scores: Array) -> Array:
    powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def classified(probabilities: Array, labels: Array) -> Figures:
    """A batch's cross-entropy and accuracy."""
    own = probabilities[np.arange(len(labels)), labels]
    return {
        "loss": -float(np.log(own + 1e-12).mean()),
        "train_accuracy": float((probabilities.argmax(axis=1) == labels).mean()),
    }
