"""How trials were drawn, as far as their intervals must allow for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from posbias.stats.distances import Floats

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Sampling:
    level: float = SIGNIFICANCE
    """An interval may miss, and a test may report what is not there, with this chance."""
    groups: NDArray[np.intp] | None = None
    """Trials that have the same number here shared their contexts. Without it, all are independent."""

    def of(self, trials: Any) -> "Sampling":
        """Give that of some trials, which are indexed as in NumPy."""
        return self if self.groups is None else replace(self, groups=self.groups[trials])

    def shared_by(self, tests: float) -> "Sampling":
        return replace(self, level=self.level / tests)

    def inflation(self, values: Floats) -> float:
        """Give the factor by which the groups raise the variance of the means of `[trials, columns]`.

        This is the design effect: the variance between whole groups, over that of independent trials, pooled over the
        columns. It is raised for being estimated from few groups (Korn and Graubard, 1998). It is at least 1, and at
        most what it would be if all trials of a group were alike.
        """
        if self.groups is None or not len(values):
            return 1.0
        _, group, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        count, most = len(values), float(sizes @ sizes / len(values))
        if len(sizes) in (1, count):
            return most
        centred = np.nan_to_num(values - np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1))
        sums = np.zeros((len(sizes), values.shape[1]))
        np.add.at(sums, group, centred)
        between, within = (sums**2).sum() / (1 - most / count), (centred**2).sum() / (1 - 1 / count)
        freedom = np.array([len(sizes) - 1, count - 1]) * max(values.shape[1] - 1, 1)
        by_groups, by_trials = stdtrit(freedom, 1 - SIGNIFICANCE / 2)
        effect = max(between / within, 1) if within > 1e-12 else 1
        return float(min(effect * (by_groups / by_trials) ** 2, most))

    def widened(self, draws: Floats, values: Floats) -> Floats:
        """Spread a bootstrap over single trials, so that its 95% interval allows for the groups and the level."""
        factor = np.sqrt(self.inflation(values)) * ndtri(self.level / 2) / ndtri(SIGNIFICANCE / 2)
        return np.asarray(draws[0] + factor * (draws - draws[0]))


INDEPENDENT = Sampling()
