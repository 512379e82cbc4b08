"""The bootstrap over documents.

A statistic is held as its *draws*: an array whose entry 0 comes from the data and whose other entries
come from resamples. Any function of draws gives draws, and draws from one `Bootstrap` are paired.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posbias.stats.distances import Floats, w1

RESAMPLES = 1000
ENOUGH_UNITS = 8
"""With fewer independent units, a percentile interval is too narrow to be given at all."""
BLOCK = 4
PART = 1 << 21
"""The most entries of draws that are worked on at once."""


@dataclass(frozen=True)
class Resampled:
    """Draws of a mean, which at once would take a thousand times its memory. Indexing makes just the part asked for."""

    weights: Floats
    """`[draws, units]`."""
    sums: Floats
    """`[units, ...]`."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.sums.shape[1:]

    def __getitem__(self, key: Any) -> Floats:
        draws, *rest = key if isinstance(key, tuple) else (key,)
        return np.asarray(np.tensordot(self.weights[draws], self.sums[(slice(None), *rest)], axes=1))

    def __matmul__(self, vector: Floats) -> Floats:
        return np.asarray(np.tensordot(self.weights, self.sums @ vector, axes=1))

    def after(self, skipped: int) -> "Resampled":
        """Without the first positions."""
        return Resampled(self.weights, self.sums[..., skipped:])

    def normalised(self) -> "Resampled":
        with np.errstate(invalid="ignore", divide="ignore"):
            return Resampled(self.weights / (self.weights @ self.sums.sum(axis=1))[:, None], self.sums)


Draws: TypeAlias = Floats | Resampled


def of_each(statistic: Callable[..., Floats], *draws: Draws) -> Floats:
    """Draws of a statistic, from a few draws of its arguments at a time. A single draw goes with every other."""
    step = max(PART // max(math.prod(one.shape[1:]) for one in draws), 1)
    parts = (slice(start, start + step) for start in range(0, max(map(len, draws)), step))
    return np.concatenate([statistic(*(one[part if len(one) > 1 else slice(1)] for one in draws)) for part in parts])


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

    def resampled(self, values: ArrayLike) -> Resampled:
        """Draws of the mean over prompts of `values`, `[prompts, ...]`."""
        array = np.asarray(values, dtype=np.float64)
        sums = np.zeros((self.units, *array.shape[1:]))
        np.add.at(sums, self._unit, array)
        return Resampled(self._counts / (self._counts @ np.bincount(self._unit))[:, None], sums)

    def mean(self, values: ArrayLike) -> Floats:
        """The same, all at once."""
        return self.resampled(values)[:]

    def mean_and_error(self, values: Floats) -> tuple[Floats, Floats]:
        """Give draws of the mean of `values`, `[prompts, columns]`, and the standard error within each draw."""
        resampled, sizes = self.resampled(values), np.bincount(self._unit)[:, None]
        means, sums = resampled[:], resampled.sums
        squares = self._counts @ sums**2 - 2 * means * (self._counts @ (sums * sizes))
        squares += means**2 * (self._counts @ sizes**2)
        return means, np.sqrt(squares.clip(min=0)) / (self._counts @ sizes)

    def profile(self, masses: ArrayLike) -> Resampled:
        """Draws of the profile: raw masses averaged over prompts, then normalised."""
        return self.resampled(masses).normalised()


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


def band(draws: Draws) -> Floats:
    """The interval at each position of a profile."""
    step = max(PART // len(draws), 1)
    return np.hstack([interval(draws[:, start : start + step]) for start in range(0, draws.shape[1], step)])


def noise(draws: Draws, less: Draws | None = None) -> float:
    """The W1 that sampling alone stays under in 95% of runs, for draws of a profile, or of one `less` another."""
    less = np.zeros((1, 1)) if less is None else less
    estimate = draws[0] - less[0]
    far = of_each(lambda a, b: w1(a - b, estimate), draws, less)
    return float(np.quantile(far[1:], 0.95)) if len(far) > 1 else np.nan
