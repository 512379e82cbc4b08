"""The ends and the middle of a profile. The last axis is position; leading axes broadcast."""

from typing import NamedTuple

import numpy as np

from posbias.stats.bootstrap import Draws
from posbias.stats.distances import Floats

NEGLIGIBLE = 1e-6
"""Tokens that together hold less than this share of a profile are out of reach."""


class Regions(NamedTuple):
    """Mean values over the first 20%, the middle 60% and the last 20% of the axis."""

    left: Floats
    middle: Floats
    right: Floats

    @property
    def edge(self) -> Floats:
        return np.asarray(np.minimum(self.left, self.right))

    @property
    def gap(self) -> Floats:
        return self.edge - self.middle

    @property
    def contrast(self) -> Floats:
        return ratio(self.gap, self.edge + self.middle)

    @property
    def masses(self) -> "Regions":
        """Each region's share of the whole."""
        whole = self.left + 3 * self.middle + self.right
        return Regions(ratio(self.left, whole), ratio(3 * self.middle, whole), ratio(self.right, whole))

    @property
    def lost_in_middle(self) -> Floats:
        """NaN where an end is out of reach, since a ratio to next to nothing means nothing."""
        return np.where(self.masses.edge < NEGLIGIBLE, np.nan, 1 - ratio(self.middle, self.edge))


def ratio(above: Floats, below: Floats) -> Floats:
    """A quotient that is infinite or NaN, without a warning, where `below` is zero."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.asarray(np.divide(above, below))


def region_weights(length: int) -> Floats:
    """`[3, length]`: each region's averaging weights, with straddling positions shared in proportion."""
    starts = 5 * np.arange(length)
    borders = length * np.array([[0], [1], [4], [5]])
    overlap = np.clip(np.minimum(starts + 5, borders[1:]) - np.maximum(starts, borders[:-1]), 0, None)
    return np.asarray(overlap / overlap.sum(axis=1, keepdims=True))


def regions(values: Draws) -> Regions:
    return Regions(*(np.asarray(values @ weights) for weights in region_weights(values.shape[-1])))


def tenth(length: int) -> int:
    return -(-length // 10)


def mass_in(profile: Draws, span: slice = slice(None)) -> Floats:
    chosen = np.zeros(profile.shape[-1])
    chosen[span] = 1
    return np.asarray(profile @ chosen)


def prefix_mass(profile: Draws) -> Floats:
    return mass_in(profile, slice(tenth(profile.shape[-1])))


def recency_mass(profile: Draws) -> Floats:
    return mass_in(profile, slice(-tenth(profile.shape[-1]), None))


def reach(profile: Floats) -> int:
    """How many of the last tokens hold all but a negligible share."""
    return int((np.cumsum(profile) >= NEGLIGIBLE * profile.sum()).sum())


def weakest_tenth(profile: Floats) -> slice:
    """The run of a tenth of the positions that holds the least mass."""
    width = tenth(len(profile))
    running = np.concatenate([[0], np.cumsum(profile)])
    start = int(np.argmin(running[width:] - running[:-width]))
    return slice(start, start + width)
