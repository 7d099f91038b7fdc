"""The function g that stands in for a nonlinearity's derivative, and how well it does."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices, Fields, setting
from lightloop.base.imported import imported
from lightloop.errors import InputError

#: Acts on each element, and keeps float32 as float32.
Function = Callable[[Array], Array]

HARMONICS = 4  # of the paper's random series
MAX_HARMONICS = 64

#: Midpoints from -e to e, the range of the paper's eq. 11.
_RANGE = (np.arange(-1000, 1000) + 0.5) * math.e / 1000


def triangle(x: Array) -> Array:
    """The triangle wave that has the sine's zeros and peaks."""
    turns = x / math.tau - 0.25
    wave: Array = 1 - 4 * np.abs(turns - np.rint(turns))
    return wave


_WAVES: dict[str, Function] = {
    "sine": np.sin,
    "cosine": np.cos,
    "tanh": np.tanh,
    "triangle": triangle,
}


@dataclass(frozen=True)
class Fourier:
    """c + sum over k of a_k sin kx + b_k cos kx, from c, a1, b1, a2, b2 and so on."""

    coefficients: tuple[float, ...]

    @classmethod
    def normalised(cls, coefficients: Iterable[float]) -> "Fourier":
        """Build a series whose coefficients' sizes add up to 1, as in the paper."""
        values = [float(each) for each in coefficients]
        total = sum(map(abs, values))
        if not (len(values) % 2 and len(values) <= 2 * MAX_HARMONICS + 1 and 0 < total < math.inf):
            raise InputError(
                f"g_series needs a constant and up to {MAX_HARMONICS} pairs of finite numbers, "
                "not all zero; give c,a1,b1,a2,b2 for c + a1 sin x + b1 cos x + ..."
            )
        return cls(tuple(each / total for each in values))

    @classmethod
    def random(cls, seed: int) -> "Fourier":
        return cls.normalised(np.random.default_rng(seed).uniform(-1, 1, 2 * HARMONICS + 1))

    def __call__(self, x: Array) -> Array:
        total = np.full_like(x, self.coefficients[0], np.result_type(x, np.float32))
        for k, a, b in self._harmonics():
            total += math.hypot(a, b) * np.sin(k * x + math.atan2(b, a))
        return total

    def derivative(self) -> "Fourier":
        return Fourier((0.0, *(c for k, a, b in self._harmonics() for c in (-k * b, k * a))))

    def _harmonics(self) -> Iterable[tuple[int, float, float]]:
        sines, cosines = self.coefficients[1::2], self.coefficients[2::2]
        return zip(range(1, len(sines) + 1), sines, cosines, strict=True)


@dataclass(frozen=True, kw_only=True)
class Surrogate(Fields):
    """The choice of g

    A record never holds `g_function`, only the shape "custom". So a saved run cannot make anyone
    import code: an estimator gets the function from its caller, by `take_function`.
    """

    g_shape: str = setting(
        "derivative", "what stands in for f'", "derivative", *_WAVES, "random", "fourier", "custom"
    )
    g_phase: float = setting(0.0, "radians added to the argument of g", -7.0, 7.0)
    g_seed: int = setting(0, "draws the Fourier series of the shape random", 0, 2**32 - 1)
    g_series: tuple[float, ...] = setting((), "g as c,a1,b1,... for c + a1 sin x + b1 cos x + ...")
    g_function: str = setting("", "g from an array to an array: a function, or MODULE:FUNCTION")
    angles: bool = setting(False, "log eta and each layer's alignment angle")

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Choices:
        given = super().checked(given)
        for name, shape in (("g_series", "fourier"), ("g_function", "custom")):
            if name in given and given.setdefault("g_shape", shape) != shape:
                raise InputError(f"{name} does not go with g_shape {given['g_shape']}; give one")
        if given.get("g_seed") and given.get("g_shape") != "random":
            raise InputError("g_seed draws the g_shape random; set that, or leave g_seed out")
        if given.get("g_shape") == "fourier":
            Fourier.normalised(given.get("g_series", ()))
        return given

    def surrogate(self, derivative: Function, own: Function | None = None) -> Function:
        """Build g for a nonlinearity with this derivative. `own` is what `take_function` gave."""
        shape = {"derivative": derivative, **_WAVES, "custom": own}.get(self.g_shape)
        if self.g_shape == "random":
            shape = Fourier.random(self.g_seed)
        elif self.g_series:
            shape = Fourier.normalised(self.g_series)
        if shape is None:
            raise InputError("this g is your own function, which no run saves; give g_function")
        return (lambda x: shape(x + self.g_phase)) if self.g_phase else shape


def take_function(given: dict[str, Any]) -> Function | None:
    """Remove `g_function` from a caller's settings, and return it, imported and tried."""
    if (named := given.pop("g_function", None)) is None:
        return None
    function = imported(named)
    remedy = "it must give a finite real number for each element of an array"
    trial = _RANGE.astype(np.float32).reshape(2, -1)
    try:
        values = np.asarray(function(trial.copy()))
    except Exception as error:
        raise InputError(f"g_function failed ({error}); {remedy}") from error
    if values.shape != trial.shape or values.dtype.kind not in "biuf":
        raise InputError(f"g_function gave {values.dtype} of shape {values.shape}; {remedy}")
    if not np.isfinite(values).all():
        raise InputError(f"g_function gave NaN or infinity between -e and e; {remedy}")
    # The copy keeps a function that works in place away from the network's own arrays.
    return lambda x: np.asarray(function(x.copy()), x.dtype)


def eta(derivative: Function, g: Function, over: Array = _RANGE) -> float:
    """The correlation of f' and g: from -e to e (eq. 11), or over given arguments."""
    first, second = (np.asarray(each(over), float) for each in (derivative, g))
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return _cosine(first - first.mean(), second - second.mean())


def alignment_angle(delta: Array, exact: Array) -> float:
    """Return the degrees between a rule's error signal and backpropagation's.

    Under 90, the rule's update goes downhill.
    """
    return math.degrees(math.acos(_cosine(delta, exact)))


def _cosine(first: Array, second: Array) -> float:
    """Return the cosine similarity of two real or complex arrays; 0 if one is all zeros."""
    first, second = (np.asarray(each, np.result_type(each, float)) for each in (first, second))
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.clip(np.vdot(first, second).real / lengths, -1, 1)) if lengths else 0.0
