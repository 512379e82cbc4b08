"""A sufficient condition for a raised edge, from the energies of the three adjoint channels."""

import numpy as np

from posbias.stats.bootstrap import Draws
from posbias.stats.distances import Floats
from posbias.stats.regions import regions

CHANNELS = ("residual", "cone", "local")
PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
TERMS = (*CHANNELS, "residual_cone", "residual_local", "cone_local")
"""The three squares and the three cross terms, each doubled, that add up to the energy."""


def root_energy_bounds(terms: Draws) -> tuple[Floats, Floats]:
    """Bounds on the root of the mean energy of each region, `[..., 3]`, from `terms`, `[..., 6, length]`."""
    residual, cone, local, cross, *_ = np.moveaxis(np.stack(regions(terms), axis=-1), -2, 0)
    carried = np.sqrt(np.maximum(residual + cone + cross, 0))
    return np.maximum(carried - np.sqrt(local), 0), carried + np.sqrt(local)


def margins(terms: Draws) -> tuple[Floats, Floats]:
    """By how much the left and the right edge's lower bound exceeds the middle's upper bound."""
    low, high = root_energy_bounds(terms)
    return low[..., 0] - high[..., 1], low[..., 2] - high[..., 1]


def channel_shares(terms: Floats) -> Floats:
    """`[..., 3, length]`: the energy split among the channels, each taking half of its cross terms."""
    halves = np.array([[(first == k) / 2 + (second == k) / 2 for first, second in PAIRS] for k in range(3)])
    return np.asarray(halves @ terms)
