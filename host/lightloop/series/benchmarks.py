"""The field's standard tasks. Each generator gives the input and the target of every step."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lightloop.base.arrays import Array
from lightloop.data.sets import Dataset
from lightloop.errors import InputError

Pair = tuple[Array, Array]

#: The channel's weights for d(n + 2) down to d(n - 7).
CHANNEL = (0.08, -0.12, 1.0, 0.18, -0.1, 0.091, -0.05, 0.04, 0.03, 0.01)

_TRANSIENT = 1000  # steps thrown away while a generator forgets how it started
_NARMA_DRAWS = 100
_TAU, _FINE = 17, 100  # Mackey-Glass: its delay, and points of the integration in each step


def narma10(steps: int, seed: int = 0) -> Pair:
    """Generate NARMA10: the input u(n), uniform from 0 to 0.5, and the target y(n + 1), where

        y(n + 1) = 0.3 y(n) + 0.05 y(n) (y(n) + ... + y(n - 9)) + 1.5 u(n - 9) u(n) + 0.1

    The recurrence diverges roughly once in 150,000 steps. Such a series is drawn again.
    """
    random = np.random.default_rng(seed)
    for _ in range(_NARMA_DRAWS):
        u, y = random.uniform(0, 0.5, _TRANSIENT + steps), [0.0] * 10
        for forcing in (1.5 * u[:-9] * u[9:] + 0.1).tolist():
            y.append(y[-1] * (0.3 + 0.05 * sum(y[-10:])) + forcing)
        if max(y) < 1.5:
            return u[-steps:], np.array(y[-steps:])
    raise InputError(f"NARMA10 diverges within {steps:,} steps; use several shorter series")


def mackey_glass(steps: int, seed: int = 0, horizon: int = 84) -> Pair:
    """Generate the Mackey-Glass series x(n), and the target x(n + horizon).

    dx/dt = 0.2 x(t - 17) / (1 + x(t - 17)^10) - 0.1 x(t).
    """
    growth = np.exp(0.1 * np.linspace(0, _TAU, _TAU * _FINE + 1))
    x, sampled = np.full(len(growth), np.random.default_rng(seed).uniform(0.5, 1.3)), []
    # Over one delay the forcing is known already, which leaves a linear equation to integrate.
    for _ in range(math.ceil((_TRANSIENT + steps + horizon) / _TAU)):
        forcing = 0.2 * x / (1 + x**10) * growth
        x = (x[-1] + (np.cumsum(forcing) - (forcing + forcing[0]) / 2) / _FINE) / growth
        sampled.append(x[:-1:_FINE].copy())
    series = np.concatenate(sampled)[_TRANSIENT:]
    return series[:steps], series[horizon : horizon + steps]


def channel_equalisation(steps: int, seed: int = 0, snr_db: float = 28) -> Pair:
    """Generate a nonlinear channel's output, and the symbol d(n - 2) that was sent.

    The output is q + 0.036 q^2 - 0.011 q^3 + noise.

    The symbols are -3, -1, 1 and 3, and q is their convolution with `CHANNEL`.
    """
    random = np.random.default_rng(seed)
    symbols = random.choice([-3, -1, 1, 3], steps + len(CHANNEL) - 1)
    q = np.convolve(symbols, CHANNEL, "valid")
    clean: Array = q + 0.036 * q**2 - 0.011 * q**3
    noise = random.normal(0, clean.std() * 10 ** (-snr_db / 20), steps)
    return clean + noise, symbols[5 : 5 + steps]


def memory_capacity(steps: int, seed: int = 0, lags: int = 100) -> Pair:
    """Generate the input u(n), uniform from -1 to 1, and the targets u(n - 1) to u(n - lags)."""
    u = np.random.default_rng(seed).uniform(-1, 1, steps + lags)
    return u[lags:], sliding_window_view(u[:-1], lags)[:, ::-1]


class Benchmark(NamedTuple):
    generate: Callable[..., Pair]
    train: int  # steps
    test: int  # steps that follow them
    option: str = ""  # what N is, in NAME:N
    most: int = 0  # N


BENCHMARKS = {
    "narma10": Benchmark(narma10, 10_000, 5_000),
    "mackey-glass": Benchmark(mackey_glass, 10_000, 5_000, "the steps to predict ahead", 1000),
    "channel-equalisation": Benchmark(
        channel_equalisation, 50_000, 1_000_000, "the channel's signal-to-noise ratio in dB", 100
    ),
    "memory-capacity": Benchmark(memory_capacity, 10_000, 10_000, "the longest lag", 1000),
}


def benchmark_in(source: object) -> str | None:
    """Return the benchmark that `NAME` or `NAME:N` stands for, or None."""
    name = str(source).partition(":")[0]
    return name if name in BENCHMARKS else None


def load_benchmark(source: str, seed: int = 0) -> Dataset:
    name, colon, option = source.partition(":")
    if name not in BENCHMARKS:
        raise InputError(f"unknown benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    generate, train, test, meaning, most = BENCHMARKS[name]
    if colon and not (option.isdecimal() and 1 <= int(option) <= most):
        hint = f"in {name}:N, N is {meaning}, from 1 to {most}" if most else f"write just {name}"
        raise InputError(f"{source} is no benchmark; {hint}")
    x, y = generate(train + test, seed, *([int(option)] if colon else []))
    return Dataset(x[:train], y[:train], x[train:], y[train:])
