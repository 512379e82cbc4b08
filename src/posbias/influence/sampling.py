"""Which rows of a kernel to compute, so that their weighted sum estimates the product with all of them."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from posbias.stats.distances import Floats

Ints: TypeAlias = NDArray[np.intp]


def inclusion_chances(weights: Floats, count: int) -> Floats:
    """`min(1, c · weights)`, with the `c` that makes them sum to `count`. More than `count` must be positive."""
    falling = np.sort(weights)[::-1]
    rests = np.cumsum(falling[::-1])[::-1][:count]
    # With the k largest rows certain, the others share count − k draws. The least k that keeps them under 1 is it.
    shares = (count - np.arange(count)) * (falling[:count] / rests)
    certain = int(np.argmax(shares <= 1))
    return np.asarray(np.minimum((count - certain) * (np.minimum(weights, rests[certain]) / rests[certain]), 1))


def sampled_rows(weights: Floats, count: int | None, generator: np.random.Generator) -> tuple[Ints, Floats]:
    """A systematic sample in rising order, and each row's chance to be in it. Rows of no weight are never drawn."""
    positive = np.flatnonzero(weights > 0)
    if count is None or len(positive) <= count:
        return positive, np.ones(len(positive))
    chances = inclusion_chances(weights[positive], count)
    places = np.searchsorted(np.cumsum(chances), generator.random() + np.arange(count), side="right")
    drawn = np.unique(places[places < len(positive)])
    return positive[drawn], chances[drawn]
