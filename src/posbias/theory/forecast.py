"""A trained model's gradient profile at a long context, from its profile at a short one.

The profile is fitted as the sum of three parts: one that falls as one over the distance to the last token, one that is
spread evenly, and the first token's own. With learnt positions, each keeps its size in a longer context. With
rotary ones, the even part fades by an amount that the short profile does not tell.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from posbias.stats.distances import Floats, normalise

_RANGES_AN_END = 8


def _parts(length: int) -> Floats:
    """Give `[length, 3]`."""
    positions = np.arange(length)
    return np.stack([1 / (length - positions), np.full(length, 1 / length), positions == 0], axis=1)


@dataclass(frozen=True)
class ThreeParts:
    sizes: Floats

    @classmethod
    def fitted_to(cls, profile: Floats) -> Self:
        """The fit is of the relative errors of ranges that grow from each end, so that every scale counts alike."""
        length = len(profile)
        steps = np.geomspace(1, length / 2, _RANGES_AN_END).round().astype(int)
        starts = np.unique([0, *steps, *(length - steps)])
        masses = np.maximum(np.add.reduceat(profile, starts), 1e-12)
        return cls(nnls(np.add.reduceat(_parts(length), starts) / masses[:, None], np.ones(len(starts)))[0])

    def profile(self, length: int) -> Floats:
        return normalise(_parts(length) @ self.sizes)
