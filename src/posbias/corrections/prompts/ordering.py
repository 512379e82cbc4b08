"""Placing ranked documents on a curve of how well a model reads each depth."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, logit

from posbias.stats.distances import Floats, rebin
from posbias.stats.sampling import SIGNIFICANCE
from posbias.stats.verdict import FLAT

_MOST_BINS, _MOST_MOVED, _MOST_PLACES = 20, 24, 64
_FEWEST_TO_TEST, _TREND_DEGREE, _TREND_LEVEL, _TOWERING = 8, 3, 0.005, 7


class Curve(NamedTuple):
    depths: Floats
    """From 0, the first document, to 1, the last."""
    values: Floats

    def at(self, depths: Floats, documents: int) -> Floats:
        """Interpolated in the logarithm of the distance to either end, since that is how the peaks there fall off."""

        def stretched(depth: Floats) -> Floats:
            return np.asarray(logit((depth * (documents - 1) + 0.5) / documents))

        return np.asarray(np.interp(stretched(depths), stretched(self.depths), self.values))


def retrieval_curve(summary: Mapping[str, Any]) -> Curve | None:
    """Accuracy if it really differs between positions; failing that, the log-probability; or else None."""
    if summary["verdict"]["shape"] == "unscored":
        return None
    depths = np.array(summary["positions"])
    for name, p in (("accuracy", "p_value"), ("log_probability", "log_probability_p_value")):
        if summary.get(p, 1) <= summary.get("level", SIGNIFICANCE):
            errors = np.nan_to_num(np.array(summary[f"{name}_error"], dtype=np.float64))
            return Curve(
                depths, smoothed(np.array(summary[name], dtype=np.float64), float(np.sqrt((errors**2).mean())))
            )
    return None


def profile_curve(profile: Floats, documents: int) -> Curve | None:
    """Each document covers a stretch of the profile, whose mean it gets. None if that is flat but for noise."""
    bins = max(min(documents, _MOST_BINS, len(profile)), 2)
    finest = rebin(profile, min(_MOST_BINS, len(profile)))
    if finest.max() < FLAT * finest.min() or (len(profile) >= _FEWEST_TO_TEST and not _has_shape(profile)):
        return None
    return Curve(np.linspace(0, 1, bins), rebin(profile, bins))


def _has_shape(profile: Floats) -> bool:
    """Whether the ranks follow a smooth trend, or one value towers over the rest. Noise seldom does either."""
    logs = np.log(np.maximum(profile, profile.max() * 1e-12))
    excess = logs - np.median(logs)
    scatter = np.quantile(np.abs(excess), 0.68)  # the standard deviation, without the peaks
    ordered = np.sort(profile)
    ranks = np.searchsorted(ordered, profile) + np.searchsorted(ordered, profile, side="right") - float(len(profile))
    axis, freedom = np.linspace(-1, 1, len(profile)), len(profile) - _TREND_DEGREE - 1
    trend = np.polyval(np.polyfit(axis, ranks, _TREND_DEGREE), axis)
    f_ratio = (trend @ trend / _TREND_DEGREE) / max((ranks - trend) @ (ranks - trend) / freedom, 1e-12)
    return bool(excess.max() > _TOWERING * scatter or fdtrc(_TREND_DEGREE, freedom, f_ratio) < _TREND_LEVEL)


def smoothed(values: Floats, error: float) -> Floats:
    """The least bent curve that stays, in root mean square, within one standard error of `values`."""
    bend = np.diff(np.eye(len(values)), 2, axis=0)
    for stiffness in np.geomspace(1e6, 1e-4, 61):
        curve = np.linalg.solve(np.eye(len(values)) + stiffness * bend.T @ bend, values)
        if np.sqrt(((curve - values) ** 2).mean()) <= error:
            return np.asarray(curve)
    return values


def best_order(curve: Curve, lengths: Floats) -> list[int]:
    """The ranks in reading order. Of equally good places, a better rank takes the earlier."""
    count = len(lengths)
    values = curve.at(np.linspace(0, 1, count), count)
    places = np.argsort(-np.round(values / max(np.abs(values).max(), 1e-300), 9), kind="stable")
    order: list[int] = np.argsort(places).tolist()
    if np.ptp(lengths) == 0:
        return order

    def worth(ranks: list[int]) -> float:
        """The curve at each document's depth, weighted by the chance that its rank is the one needed."""
        own = lengths[ranks]
        depths = (np.cumsum(own) - own) / np.maximum(own.sum() - own, 1e-300)
        return float(curve.at(depths, count) @ (1 / (1 + np.array(ranks)) ** 2))

    # A document's depth depends on the lengths before it, so the best ones are moved while that helps.
    for rank in 2 * list(range(min(count, _MOST_MOVED))):
        rest = [other for other in order if other != rank]
        tried = np.unique(np.linspace(0, count - 1, _MOST_PLACES).round().astype(int))
        order = max([order, *([*rest[:at], rank, *rest[at:]] for at in tried)], key=worth)
    return order
