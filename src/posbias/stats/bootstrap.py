"""The bootstrap over documents.

A statistic is held as its *draws*: an array whose entry 0 comes from the data and whose other entries
come from resamples. Any function of draws gives draws, and draws from one `Bootstrap` are paired.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posbias.stats.distances import Floats, normalise, w1

RESAMPLES = 1000
ENOUGH_UNITS = 8
"""With fewer independent units, a percentile interval is too narrow to be given at all."""
BLOCK = 4


class Bootstrap:
    """Resamples whole documents, since the windows of one document are not independent.

    A few long documents, such as one book, cannot be resampled. Blocks of `BLOCK` consecutive windows
    then stand in for them (`in_blocks`), and the intervals hold for those documents only. With too few units
    either way there are no resamples, and so no intervals.
    """

    def __init__(self, documents: Sequence[int], seed: int, resamples: int = RESAMPLES) -> None:
        self._unit = np.unique(documents, return_inverse=True)[1]
        self.documents = int(self._unit.max()) + 1
        self.in_blocks = False
        if self.documents < ENOUGH_UNITS:
            blocks = _blocks(self._unit)
            if blocks.max() + 1 >= ENOUGH_UNITS:
                self._unit, self.in_blocks = blocks, True
        self.units = int(self._unit.max()) + 1
        counts = np.random.default_rng(seed).multinomial(
            self.units, np.full(self.units, 1 / self.units), size=resamples if self.enough else 0
        )
        self._counts = np.vstack([np.ones(self.units), counts])

    @property
    def enough(self) -> bool:
        return self.units >= ENOUGH_UNITS

    def mean(self, values: ArrayLike) -> Floats:
        """Draws of the mean over prompts of `values`, `[prompts, ...]`."""
        array = np.asarray(values, dtype=np.float64)
        sums = np.zeros((self.units, *array.shape[1:]))
        np.add.at(sums, self._unit, array)
        weights = self._counts / (self._counts @ np.bincount(self._unit))[:, None]
        return np.asarray(np.tensordot(weights, sums, axes=1))

    def profile(self, masses: ArrayLike) -> Floats:
        """Draws of the profile: raw masses averaged over prompts, then normalised."""
        return normalise(self.mean(masses))


def _blocks(document: NDArray[np.intp]) -> NDArray[np.intp]:
    block = np.empty_like(document)
    first = 0
    for label in np.unique(document):
        members = np.flatnonzero(document == label)
        count = max(len(members) // BLOCK, 1)
        block[members] = first + np.minimum(np.arange(len(members)) // BLOCK, count - 1)
        first += count
    return block


def interval(draws: Floats, *, recentre: bool = False) -> Floats:
    """The 95% percentile interval, `[2, ...]`; NaN without resamples.

    Resampling adds noise, which lifts a distance and lowers a correlation, so that their plain interval can
    miss its own estimate. `recentre` moves the resamples' median onto the estimate.
    """
    if len(draws) < 2:
        return np.full((2, *draws.shape[1:]), np.nan)
    low, median, high = np.quantile(draws[1:], [0.025, 0.5, 0.975], axis=0, method="closest_observation")
    bounds = np.array([low, high])
    return np.asarray(bounds + (draws[0] - median) if recentre else bounds)


def noise(draws: Floats) -> float:
    """The W1 that sampling alone stays under in 95% of runs, for draws of a profile or of a difference."""
    return float(np.quantile(w1(draws[1:], draws[:1]), 0.95)) if len(draws) > 1 else np.nan
