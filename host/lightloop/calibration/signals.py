"""The little signal processing that calibration needs, on NumPy alone."""

import numpy as np

from lightloop.base.arrays import Array

_SIGNIFICANT = 6.0  # deviations; chance reaches about 4.5 somewhere among 32,768 lags


def delayed(values: Array, samples: int, before: float = 0.0) -> Array:
    """Delay a signal by `samples`, and fill the gap with `before`."""
    return np.concatenate([np.full(samples, before), values[: len(values) - samples]])


def filtered(values: Array, taps: Array) -> Array:
    return np.convolve(values, taps)[: len(values)]


def charge(values: Array, rate: float) -> Array:
    """Return a coupling capacitor's charge, which is the part of the signal that it blocks.

    c[0] = 0, and c[t + 1] = c[t] + rate (values[t] - c[t]).
    """
    if not rate:
        return np.zeros(len(values))
    kernel = delayed(rate * (1 - rate) ** np.arange(len(values)), 1)
    size = _padded(values)
    return np.fft.irfft(np.fft.rfft(values, size) * np.fft.rfft(kernel, size))[: len(values)]


def correlation(later: Array, earlier: Array) -> Array:
    """Cross-correlate two signals, for lags up to half their length.

    Each entry is the mean of later[t] x earlier[t - lag], with both signals centred.
    """
    size, lags = _padded(later), np.arange((len(later) + 1) // 2 + 1)
    a, b = (np.fft.rfft(values - values.mean(), size) for values in (later, earlier))
    return np.asarray(np.fft.irfft(a * b.conj())[lags] / (len(later) - lags))


def peak(values: Array) -> int | None:
    """Return the index of the largest |value|, or None if noise alone would explain it."""
    sizes = np.abs(values)
    deviation = np.median(sizes) / 0.6745
    # Correlations at the longest lags rest on half the samples, and the median on three quarters.
    return int(sizes.argmax()) if sizes.max() > _SIGNIFICANT * 1.2 * deviation else None


def least_squares(columns: list[Array], target: Array) -> tuple[Array, Array]:
    """Fit `target` as a weighted sum of the columns. Returns the weights and the residual."""
    matrix = np.array(columns)
    gram = matrix @ matrix.T
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-30))
    scaled = np.linalg.lstsq(gram * scale * scale[:, None], scale * (matrix @ target), 1e-10)[0]
    weights = scaled * scale
    return weights, target - weights @ matrix


def fit_cosine(phase: Array, response: Array) -> tuple[float, float]:
    """Fit response = a cos(phase + shift) + c. Returns the shift and the variance explained."""
    (cosine, sine, _), left = least_squares(
        [np.cos(phase), np.sin(phase), np.ones(len(phase))], response
    )
    return float(np.arctan2(-sine, cosine)), float(1 - left.var() / max(response.var(), 1e-30))


def _padded(values: Array) -> int:
    return 1 << (2 * len(values) - 1).bit_length()
