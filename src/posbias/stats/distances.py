"""Profiles and the distances between them. The last axis is position; leading axes broadcast."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def normalise(mass: Floats) -> Floats:
    """Scale to sum to 1. Mass that is zero everywhere gives NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(mass / mass.sum(axis=-1, keepdims=True))


def w1(p: Floats, q: Floats) -> Floats:
    """The 1-Wasserstein distance on an axis of length 1."""
    return np.asarray(np.abs(np.cumsum(p - q, axis=-1)).sum(axis=-1) / max(p.shape[-1] - 1, 1))


def spearman(p: Floats, q: Floats) -> Floats:
    """Rank correlation with average ranks; NaN where either profile is constant."""
    from scipy.stats import rankdata  # slow to import

    centre = (p.shape[-1] + 1) / 2
    a, b = rankdata(p, axis=-1) - centre, rankdata(q, axis=-1) - centre
    with np.errstate(invalid="ignore"):
        return np.asarray((a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1)))


def rebin(mass: Floats, bins: int) -> Floats:
    """Spread one prompt's mass over `bins` equal parts of its axis, sharing straddlers in proportion."""
    length = len(mass)
    if length == bins:
        return mass
    # In units of 1 / (length · bins) every border is whole. Summing the pieces between borders, unlike
    # differencing a running sum, keeps tiny masses beside large ones.
    borders = np.union1d(np.arange(length + 1) * bins, np.arange(bins + 1) * length)
    pieces = mass[borders[:-1] // bins] * np.diff(borders) / bins
    return np.asarray(np.bincount(borders[:-1] // length, weights=pieces, minlength=bins), dtype=np.float64)


def density(energy: Floats) -> Floats:
    """Scale to a mean of 1."""
    return np.asarray(normalise(energy) * energy.shape[-1])


def imbalance(energy: Floats, other: Floats | None = None) -> Floats:
    """`mean (m − 1)²`. With `other`, an independent estimate of the same energy, noise does not inflate it."""
    excess = density(energy) - 1
    return np.asarray((excess * (excess if other is None else density(other) - 1)).mean(axis=-1))
