"""Correlating long non-negative vectors, with every entry accurate relative to itself."""

import numpy as np
from scipy import fft

from posbias.errors import InputError
from posbias.stats.distances import Floats

_DIRECT_PRODUCTS = 1 << 22
_MOST_PRODUCTS = 1e11
# An FFT's error is about 1e-16 of the product of its inputs' norms. Entries this far above it have 10 digits.
_TRUSTED = 1e-6


def correlate(values: Floats, weights: Floats) -> Floats:
    """For each j, the sum of `weights[d] * values[j + d]`."""
    result = np.zeros(len(values))
    weights = np.trim_zeros(weights, "b")
    if not len(weights) or not values.any():
        return result
    start = max(int(np.argmax(values > 0)) - len(weights) + 1, 0)
    active = values[start:]
    if len(active) * len(weights) <= _DIRECT_PRODUCTS:
        result[start:] = np.convolve(active[::-1], weights)[: len(active)][::-1]
        return result
    # The last value is the residual stream's spike. Added exactly, it does not set the error of the rest.
    rest = np.append(active[:-1], 0)
    size = fft.next_fast_len(len(active) + len(weights), real=True)
    estimate = fft.irfft(fft.rfft(rest, size) * fft.rfft(weights, size).conj(), size)[: len(active)]
    estimate[-len(weights) :] += active[-1] * weights[: len(active)][::-1]
    estimate[-1] = active[-1] * weights[0]
    unsure = np.flatnonzero(estimate[:-1] < _TRUSTED * np.linalg.norm(rest) * np.linalg.norm(weights))
    if np.minimum(len(active) - unsure, len(weights)).sum() > _MOST_PRODUCTS:
        raise InputError(
            "This distance kernel spans too many orders of magnitude to be accurate at this length. "
            "Lower --length, or give it a --window."
        )
    for j in unsure:
        span = active[j : j + len(weights)]
        estimate[j] = span @ weights[: len(span)]
    result[start:] = estimate
    return result
