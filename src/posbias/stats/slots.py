"""Statistics of scores by trial and slot, `[trials, slots]`, in which NaN marks a missing score."""

import numpy as np

from posbias.stats.distances import Floats
from posbias.stats.regions import ratio

SIGNIFICANCE = 0.05
_PERMUTATIONS, _Z = 2000, 1.959964


def slot_means(scores: Floats) -> Floats:
    return ratio(np.nansum(scores, axis=-2), np.isfinite(scores).sum(axis=-2))


def wilson(scores: Floats) -> Floats:
    """`[slots, 2]`: 95% intervals of the share of successes. Unlike the bootstrap's, they stay open at 0 and 1."""
    count, share = np.isfinite(scores).sum(axis=0), slot_means(scores)
    centre = (share * count + _Z**2 / 2) / (count + _Z**2)
    half = _Z * np.sqrt(share * (1 - share) * count + _Z**2 / 4) / (count + _Z**2)
    return np.asarray(np.clip(np.stack([centre - half, centre + half], axis=1), 0, 1))


def gap_interval(scores: Floats) -> Floats:
    """Newcombe's 95% interval for the best slot's share less the worst's. It does not use the pairing."""
    share, bounds = slot_means(scores), wilson(scores)
    best, worst = share.argmax(), share.argmin()
    reach = np.hypot(bounds[best] - share[best], bounds[worst, ::-1] - share[worst])
    return np.asarray(np.clip(share[best] - share[worst] + [-1, 1] * reach, 0, 1))


def p_value(scores: Floats, seed: int) -> float:
    """How often slots would differ this much if, within each trial, scores were dealt to them at random.

    The gap between the best and the worst slot is never zero by chance, so its interval cannot tell.
    """
    centred = np.nan_to_num(scores - slot_means(scores.T)[:, None])
    generator, observed = np.random.default_rng(seed), (centred.sum(axis=0) ** 2).sum()
    shuffled = ((generator.permuted(centred, axis=1).sum(axis=0) ** 2).sum() for _ in range(_PERMUTATIONS))
    return (1 + sum(bool(value >= observed * (1 - 1e-9)) for value in shuffled)) / (1 + _PERMUTATIONS)


def paired_errors(scores: Floats) -> Floats:
    """The standard error of each slot's mean, less the part that all slots share."""
    centred = scores - slot_means(scores.T)[:, None]
    count = np.isfinite(scores).sum(axis=0)
    return np.asarray(np.sqrt(ratio(slot_means((centred - slot_means(centred)) ** 2), np.maximum(count - 1, 0))))
