"""What a sweep varies: lists of values, which make a grid, and ranges, which a swarm searches."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lightloop.base.fields import Fields, Spec, explained, setting
from lightloop.errors import InputError

MAX_TRIALS = 100_000

#: A value for each setting that is varied.
Point = dict[str, Any]

_DIGITS = 4  # of a number that a swarm chooses, so that it can be typed again
_MOST_NUMBERS = 256


@dataclass(frozen=True)
class Between:
    """A range. With `count`, the setting is text that lists so many numbers, each in the range."""

    low: float
    high: float
    log: bool = False
    count: int | None = None

    def __post_init__(self) -> None:
        numbers = isinstance(self.low, Real) and isinstance(self.high, Real)
        if not (numbers and (0 if self.log else -math.inf) < self.low < self.high < math.inf):
            kind = "positive numbers" if self.log else "numbers"
            raise InputError(
                f"a range takes two {kind}, low then high, not {self.low!r} and {self.high!r}"
            )
        if self.count is not None and self.count not in range(1, _MOST_NUMBERS + 1):
            raise InputError(f"a range lists 1 to {_MOST_NUMBERS} numbers, not {self.count!r}")

    def at(self, share: float) -> float:
        """Return the value at this share of the range, from 0 to 1."""
        low, high = self.low, self.high
        return float(low * (high / low) ** share if self.log else low + (high - low) * share)


@explained
@dataclass(frozen=True)
class Swarm(Fields):
    """The size of a particle swarm's search."""

    particles: int = setting(16, "points in each generation", 2, 4096)
    generations: int = setting(10, "moves of the swarm, its start included", 1, 10_000)
    seed: int = setting(0, "fixes where the swarm starts and how it moves", 0, 2**32 - 1)


Axis = Between | list[Any]
Axes = dict[str, Axis]


def as_axes(vary: object) -> Axes:
    if not isinstance(vary, Mapping) or not vary:
        raise InputError("name a setting to vary, such as {'nodes': [64, 128]}")
    axes: Axes = {}
    for name, values in vary.items():
        if isinstance(values, Between):
            axes[name] = values
            continue
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        axes[name] = list(itertools.islice(values, MAX_TRIALS + 1)) if listed else []
        if not axes[name]:
            raise InputError(f"give {name} a list of values or a Between, not {values!r:.40}")
    return axes


def require_few(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"this sweep has {trials:,} trials or more, and the most is {MAX_TRIALS:,}; "
            "vary fewer values, or search ranges with a swarm"
        )


def grid(grids: Sequence[Axes]) -> list[Point]:
    """List every combination within each grid. The last setting changes fastest."""
    lists = [{name: _listed(name, axis) for name, axis in axes.items()} for axes in grids]
    require_few(sum(math.prod(map(len, axes.values())) for axes in lists))
    return [
        dict(zip(axes, values, strict=True))
        for axes in lists
        for values in itertools.product(*axes.values())
    ]


def dimensions(axes: Axes) -> int:
    return sum(axis.count or 1 if isinstance(axis, Between) else 1 for axis in axes.values())


def point_at(axes: Axes, shares: Iterable[float], specs: Mapping[str, Spec]) -> Point:
    """Convert a position in the unit cube to a value for each setting."""
    each = iter(shares)
    return {name: _value(axis, each, specs.get(name)) for name, axis in axes.items()}


def extremes(axes: Axes, specs: Mapping[str, Spec]) -> Iterator[Point]:
    """Yield the point with every setting at its first value, and that with each at its last."""
    return (point_at(axes, itertools.repeat(share), specs) for share in (0, 1))


def _listed(name: str, axis: Axis) -> list[Any]:
    if isinstance(axis, Between):
        raise InputError(f"list the values of {name}; a swarm takes one set of ranges, not several")
    return axis


def _value(axis: Axis, shares: Iterator[float], spec: Spec | None) -> Any:
    if not isinstance(axis, Between):
        return axis[min(int(next(shares) * len(axis)), len(axis) - 1)]
    if axis.count:
        return ",".join(str(_rounded(axis, next(shares))) for _ in range(axis.count))
    whole = spec is not None and spec.kind is int
    return round(axis.at(next(shares))) if whole else _rounded(axis, next(shares))


def _rounded(axis: Between, share: float) -> float:
    value = axis.at(share)
    scale = min(axis.high - axis.low, value if axis.log else math.inf)
    rounded = round(value, _DIGITS - 1 - math.floor(math.log10(scale)))
    return min(max(rounded, axis.low), axis.high)
