"""Intervals for how accuracy changed on the same trials. Scores are `[trials, slots]`, from 0 to 1."""

import numpy as np
from scipy.special import stdtrit

from posbias.stats.distances import Floats
from posbias.stats.sampling import INDEPENDENT, Sampling
from posbias.stats.slots import slot_means

_MOST_PAIRS = 400


def overall_change(before: Floats, after: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """The change of the mean, then its bounds."""
    return _change_of_largest(before.mean(axis=1, keepdims=True), after.mean(axis=1, keepdims=True), sampling)


def worst_change(before: Floats, after: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """The change of the lowest slot, which need not be the same slot before and after."""
    return -_change_of_largest(-before, -after, sampling)[[0, 2, 1]]


def gap_change(before: Floats, after: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    count = max(scores.shape[1] * (scores.shape[1] - 1) for scores in (before, after))

    def differences(scores: Floats) -> Floats:
        """Of many slots, only the pairs that are furthest apart. The bounds still allow for all."""
        first, second = np.nonzero(~np.eye(scores.shape[1], dtype=bool))
        means = scores.mean(axis=0)
        widest = np.sort(np.argsort(means[second] - means[first], kind="stable")[:_MOST_PAIRS])
        return np.asarray(scores[:, first[widest]] - scores[:, second[widest]])

    return _change_of_largest(differences(before), differences(after), sampling.shared_by(max(count / _MOST_PAIRS, 1)))


def filled(before: Floats, after: Floats, sampling: Sampling) -> tuple[Floats, Floats, Sampling]:
    """Both without NaN, so that each slot keeps its mean and that mean's error.

    A missing score becomes its slot's mean, and the known ones spread out to make up for it.
    """
    kept = np.isfinite(before).any(axis=1) | np.isfinite(after).any(axis=1)

    def whole(scores: Floats) -> Floats:
        means = slot_means(scores)
        return np.asarray(means + np.nan_to_num(scores - means) / np.isfinite(scores).mean(axis=0))

    return whole(before[kept]), whole(after[kept]), sampling.of(kept)


def _change_of_largest(before: Floats, after: Floats, sampling: Sampling) -> Floats:
    """For the largest column mean of `after` less that of `before`, allowing for the picking of both.

    Every column of one is set against every column of the other. Each bound must hold for all columns of one side at
    once (Bonferroni), and for the truly largest of the other. Two imagined trials keep it open where none differs.
    """
    count, columns = len(before) + 2, max(before.shape[1], after.shape[1])
    mean = (after.sum(axis=0)[:, None] - before.sum(axis=0)) / count
    squares = (after**2).sum(axis=0)[:, None] + (before**2).sum(axis=0) - 2 * after.T @ before + 1
    changes = after - before if before.shape == after.shape else after.mean(axis=1, keepdims=True) - before
    errors = np.sqrt((squares / count - mean**2) / count * sampling.inflation(changes))
    reach = stdtrit(max(count - 3, 1), 1 - sampling.level / 2 / columns) * errors
    change = after.mean(axis=0).max() - before.mean(axis=0).max()
    low, high = (mean - reach).min(axis=1).max(), (mean + reach).max(axis=0).min()
    return np.asarray(np.clip([change, min(low, change), max(high, change)], -1, 1))
