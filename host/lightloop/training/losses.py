"""The cross-entropy loss."""

import numpy as np

from lightloop.base.arrays import Array

#: Fields of `Epoch` by name. Other names become its measures.
Figures = dict[str, float]


def softmax(scores: Array) -> Array:
    powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def output_errors(probabilities: Array, labels: Array) -> Array:
    """The cross-entropy's gradient in the scores: the softmax less the one-hot label."""
    errors: Array = probabilities.copy(order="K")
    errors[np.arange(len(labels)), labels] -= 1
    return errors


def classified(probabilities: Array, labels: Array) -> Figures:
    """Return a batch's cross-entropy and accuracy."""
    own = probabilities[np.arange(len(labels)), labels]
    return {
        "loss": -float(np.log(own + 1e-12).mean()),
        "train_accuracy": float((probabilities.argmax(axis=1) == labels).mean()),
    }
