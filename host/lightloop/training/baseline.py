"""The linear classifier that every score is reported beside.

It is linear discriminant analysis with a ridge, on the standardised inputs. That costs what ridge
regression on one-hot labels does, but keeps the classes that are rare or lie between others.
"""

import math

import numpy as np

from lightloop.base.arrays import Array, drawn, split
from lightloop.data.balance import MOST_AXES, principal_axes
from lightloop.data.scaling import Scaling, is_image
from lightloop.training.ridge import Moments

_STRENGTHS = np.logspace(-4, 2, 7)  # for each sample, of features of variance 1
_PART = 1 << 18  # values converted to floats at a time
_AXES_VALUES = 1 << 23  # that the axes of wide samples are found from


def fit_baseline(grids: Array, labels: Array, scaling: Scaling) -> Array:
    """A row of weights for each feature and one for the bias, with a column for each class."""
    shares = np.bincount(labels) / len(labels)
    axes, width = None, _features(grids[:1], scaling).size
    if width > min(len(grids), MOST_AXES):
        # The solution lies among the samples, so wide ones lose nothing on their principal axes.
        axes = principal_axes(_features(drawn(grids, MOST_AXES, _AXES_VALUES), scaling))[1]
        width = len(axes)
    moments, means = Moments(width, len(shares)), np.zeros((len(shares), width))
    for part in _parts(grids):
        features, targets = _features(grids[part], scaling), np.eye(len(shares))[labels[part]]
        features = features if axes is None else features @ axes.T
        moments.add(features, targets)
        means += (targets / shares / len(labels)).T @ features
    strengths = _STRENGTHS * len(labels)
    solutions = moments.solutions(strengths)
    ridge = solutions[moments.cross_validated(strengths, solutions), :-1]
    # Woodbury's identity takes the scatter between the classes out of the ridge's covariance.
    centre = shares @ means
    means -= centre
    weights = ridge @ np.linalg.inv(np.eye(len(shares)) - means @ ridge) / shares
    bias = np.log(shares) - (means.T * weights).sum(axis=0) / 2 - centre @ weights
    return np.vstack([weights if axes is None else axes.T @ weights, bias])


def baseline_scores(grids: Array, scaling: Scaling, weights: Array) -> Array:
    parts = [_features(grids[part], scaling) @ weights[:-1] for part in _parts(grids)]
    return np.asarray(np.concatenate(parts) + weights[-1])


def _features(grids: Array, scaling: Scaling) -> Array:
    """A row for each sample. A large image is averaged over squares, which bounds the cost."""
    values = scaling.columns(grids)
    side = math.ceil(math.sqrt(grids[0].size / MOST_AXES))
    if side > 1 and is_image(scaling.shape):
        for axis in (1, 2):
            values = np.add.reduceat(values, range(0, values.shape[axis], side), axis) / side
    return values.reshape(len(grids), -1)


def _parts(grids: Array) -> list[slice]:
    return split(len(grids), max(_PART // grids[0].size, 1))
