"""Statistics of scores by trial and slot, `[trials, slots]`, in which NaN marks a missing score."""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from posbias.stats.distances import Floats
from posbias.stats.regions import ratio
from posbias.stats.sampling import INDEPENDENT, Sampling

_PERMUTATIONS = 2000


def slot_means(scores: Floats) -> Floats:
    return ratio(np.nansum(scores, axis=-2), np.isfinite(scores).sum(axis=-2))


def contrasts(scores: Floats) -> Floats:
    """Give the scores without the part that all slots of a trial share."""
    return np.asarray(scores - slot_means(scores.T)[:, None])


def wilson(scores: Floats, sampling: Sampling = INDEPENDENT, inflation: float | None = None) -> Floats:
    """`[slots, 2]`: intervals of the share of successes. Unlike the bootstrap's, they stay open at 0 and 1."""
    count = np.isfinite(scores).sum(axis=0) / (inflation or sampling.inflation(scores))
    share, z = slot_means(scores), ndtri(1 - sampling.level / 2)
    centre = (share * count + z**2 / 2) / (count + z**2)
    half = z * np.sqrt(share * (1 - share) * count + z**2 / 4) / (count + z**2)
    return np.asarray(np.clip(np.stack([centre - half, centre + half], axis=1), 0, 1))


def gap_interval(scores: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """An interval for the best slot's mean less the worst's, which allows for picking them after the fact.

    The gap is the largest difference between two slots. Chance inflates the largest of many, so the lower bound holds
    for all pairs at once (Bonferroni). The upper bound has to hold for the one true pair only. Each pair gets two
    imagined trials, as Agresti and Min (2005) propose, which keep its interval open where no trial differs.
    """
    known, values = np.isfinite(scores).astype(float), np.nan_to_num(scores)
    count, sums, squares = known.T @ known + 2, values.T @ known, (values**2).T @ known
    mean = (sums - sums.T) / count
    error = np.sqrt(((squares + squares.T - 2 * values.T @ values + 1) / count - mean**2) / count)
    error *= np.sqrt(sampling.inflation(contrasts(scores)))
    pairs = ~np.eye(len(mean), dtype=bool)
    freedom = max(count.min() - 3, 1)
    low = (mean + stdtrit(freedom, sampling.level / pairs.sum()) * error)[pairs].max()
    high = (mean + stdtrit(freedom, 1 - sampling.level / 2) * error + 0.5 / count)[pairs].max()  # counts are whole
    return _around(np.ptp(slot_means(scores)), low, high)


def worst_interval(scores: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """An interval for the lowest mean of any slot. Chance lowers the lowest of many, so the upper bound is wider."""
    count, total = np.array([np.isfinite(scores).sum(axis=0), np.nansum(scores, axis=0)]) / sampling.inflation(scores)
    # Clopper and Pearson's bounds, since Wilson's are too narrow far out in the tails.
    low = np.where(total > 0, betaincinv(np.maximum(total, 1e-9), count - total + 1, sampling.level / 2), 0)
    level = 1 - sampling.level / 2 / len(count)
    high = np.where(total < count, betaincinv(total + 1, np.maximum(count - total, 1e-9), level), 1)
    return _around(slot_means(scores).min(), low.min(), high.min())


def overall_interval(scores: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """An interval for the mean of the slots. A trial is one unit, since its slots succeed and fail together.

    Two imagined trials, one right and one wrong everywhere, keep it open at 0 and 1.
    """
    kept = np.isfinite(scores).any(axis=1)
    means = np.where(np.isfinite(scores), scores, slot_means(scores))[kept].mean(axis=1)
    trials = np.append(means, [0, 1])
    half = stdtrit(len(trials) - 1, 1 - sampling.level / 2) * trials.std(ddof=1) / np.sqrt(len(trials))
    half *= np.sqrt(sampling.of(kept).inflation(means[:, None]))
    return _around(slot_means(scores).mean(), trials.mean() - half, trials.mean() + half)


def _around(estimate: float, low: float, high: float) -> Floats:
    return np.asarray(np.clip([np.minimum(low, estimate), np.maximum(high, estimate)], 0, 1))


def p_value(scores: Floats, seed: int, sampling: Sampling = INDEPENDENT) -> float:
    """How often slots would differ this much if, within each trial, scores were dealt to them at random.

    The difference that was seen is first divided by the inflation (Rao and Scott, 1981).
    """
    with_gaps = contrasts(scores)
    centred, generator = np.nan_to_num(with_gaps), np.random.default_rng(seed)
    observed = (centred.sum(axis=0) ** 2).sum() / sampling.inflation(with_gaps)
    centred = centred[centred.any(axis=1)]
    shuffled = ((generator.permuted(centred, axis=1).sum(axis=0) ** 2).sum() for _ in range(_PERMUTATIONS))
    return (1 + sum(bool(value >= observed * (1 - 1e-9)) for value in shuffled)) / (1 + _PERMUTATIONS)


def paired_errors(scores: Floats, sampling: Sampling = INDEPENDENT) -> Floats:
    """The standard error of each slot's mean, less the part that all slots share."""
    centred, count = contrasts(scores), np.isfinite(scores).sum(axis=0)
    variance = ratio(slot_means((centred - slot_means(centred)) ** 2), np.maximum(count - 1, 0))
    return np.asarray(np.sqrt(variance * sampling.inflation(centred)))
