"""The settings behind the published accuracies. All were chosen on validation data."""

# ruff: noqa: C408 (keywords read like the settings that they are)

import math
from typing import Any, Literal

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices
from lightloop.data.scaling import is_image, is_table
from lightloop.errors import InputError
from lightloop.settings import Size
from lightloop.training.epochs import suit_count, suit_table

Kind = Literal["drawings", "grey", "colour"]

_SHARED: dict[str, dict[str, Any]] = {
    "paper": dict(
        nodes=606, layers=5, rule="random", g="physical", feed="rows", shift=0, rate=7e-4
    ),
    "best": dict(layers=2, feed="patches", readout="every", merge=True, pool=4, deep_rate=0.12),
}
_BY_KIND: dict[str, dict[Kind, dict[str, Any]]] = {
    "paper": {"drawings": dict(epochs=8), "grey": dict(epochs=6), "colour": dict(epochs=12)},
    "best": {
        "drawings": dict(nodes=128, patch=9, stride=1, whiten=0.3, warp=0.13, rate=4e-3, epochs=18),
        "grey": dict(
            nodes=96,
            patch=4,
            stride=1,
            whiten=0.1,
            shift=0,
            rate=4e-3,
            deep_rate=0.03,
            decay=0.5,
            epochs=8,
        ),
        "colour": dict(
            nodes=224,
            patch=8,
            stride=2,
            whiten=0.1,
            shift=0,
            flip=True,
            rate=2e-3,
            decay=1,
            epochs=10,
        ),
    },
}
_SIDES: dict[Kind, int] = {"drawings": 28, "grey": 28, "colour": 32}  # that patches were tuned on
_COLOURED = 0.5  # the share of a colour picture's pixels, at least, that are not grey
_BLANK = 0.7  # the share of a drawing's pixels, at least, that are background


def variants(name: str) -> dict[Kind, dict[str, Any]]:
    return {kind: _SHARED[name] | values for kind, values in _BY_KIND[name].items()}


def with_preset(given: Choices, grids: Array) -> Choices:
    """The given settings, over their preset's variant for these images and this size."""
    if "preset" not in given:
        return given
    name, kind = given["preset"], _kind_of(grids)
    preset = variants(name)[kind]
    if "patch" in preset:
        if not is_image(grids.shape[1:]):
            raise InputError(f"the preset {name} is for images of 16 x 16 or more; leave it out")
        scale = max(*grids.shape[1:3], _SIDES[kind]) / _SIDES[kind]
        patch, stride = preset.pop("patch") * scale, preset.pop("stride") * scale
        if given.get("feed") != "rows":
            preset |= {"patch": round(patch), "stride": math.ceil(stride)}
    return preset | given


def suit_training(choices: Choices, shape: tuple[int, ...], count: int, classes: int) -> Choices:
    """Choose how `count` grids of this shape are trained on."""
    if not is_image(shape):
        # In a group, the loop would carry one sample into the next, unrelated one.
        choices = {"group": 1} | choices
    if not is_table(shape):
        return suit_count(choices, count)
    # Masks would learn a few rows of many classes by heart, so they then leave more to the
    # readout, which learns faster in their place.
    first = min(max(count / (5 * classes**2), 0.03), 1)
    deep = min(max(count / 600, 0.1), first)
    rate = 2e-3 * (2 - first) * min(202 / choices.get("nodes", Size.nodes), 3)
    shares = dict(first_rate=round(first, 2), deep_rate=round(deep, 2))
    usual = dict(readout="every", rate=round(rate, 7), **shares)
    return usual | suit_table(choices, count)


def _kind_of(grids: Array) -> Kind:
    some = grids[:: max(len(grids) // 256, 1)]
    if (some != some[..., :1]).any(axis=3).mean() > _COLOURED:
        return "colour"
    return "drawings" if (some == np.median(some)).mean() > _BLANK else "grey"
