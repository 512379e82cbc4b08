"""From scores to the accuracy of each slot, and to the verdict on position."""

from collections.abc import Sequence

import numpy as np

from posbias.accuracy import replies
from posbias.accuracy.schema import Accuracy, Findings
from posbias.accuracy.scores import is_unscored, sampling_of, table_of
from posbias.schema import Interval, Row
from posbias.stats import slots
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.stats.sampling import Sampling
from posbias.stats.slots import p_value, paired_errors, slot_means

GAP_WORTH_KNOWING = 0.05
"""Trials stop for want of a difference only once they rule out a gap of this size."""
_EVERYWHERE, _FEWEST_REPLIES = 0.05, 10


def trial_scores(rows: Sequence[Row]) -> Floats:
    """Give `[trials, slots]`. A trial counts once, however many lengths and distances it has."""
    return slot_means(table_of(rows, [row["score"] for row in rows]))


def share(values: Floats, level: float) -> tuple[float, Interval]:
    """Give the mean of independent `[trials]` values from 0 to 1, which are NaN where unknown, and its interval."""
    known = values[np.isfinite(values), None]
    interval = slots.wilson(known, Sampling(level))[0].tolist() if len(known) >= ENOUGH_UNITS else [np.nan, np.nan]
    return known.mean() if len(known) else np.nan, interval


def accuracy_figures(scores: Floats, sampling: Sampling) -> Accuracy:
    """`scores` is `[trials, slots]`."""
    accuracy, enough = slot_means(scores), np.isfinite(scores).sum(axis=0) >= ENOUGH_UNITS
    overall, worst, gap = (
        (interval(scores, sampling) if enough.all() else np.full(2, np.nan)).tolist()
        for interval in (slots.overall_interval, slots.worst_interval, slots.gap_interval)
    )
    return {
        "accuracy": accuracy.tolist(),
        "accuracy_interval": np.where(enough[:, None], slots.wilson(scores, sampling), np.nan).tolist(),
        "overall": accuracy.mean(),
        "overall_interval": overall,
        "worst": accuracy.min(),
        "worst_interval": worst,
        "gap": np.ptp(accuracy),
        "gap_interval": gap,
    }


def findings(rows: Sequence[Row], seed: int, level: float) -> Findings:
    scores, labelled = trial_scores(rows), [row for row in rows if row["answers"]]
    sampling = sampling_of(rows, level)
    errors, p = paired_errors(scores, sampling), p_value(scores, seed, sampling)
    if not labelled:
        shape = "unlabelled"
    elif is_unscored(labelled):
        shape = "unscored"
    elif p > level:
        shape = _without_difference(slot_means(scores).mean(), len(labelled))
    else:
        shape = _shape(slot_means(scores), np.nan_to_num(errors))
    return {
        "verdict": {"shape": shape},
        **accuracy_figures(scores, sampling),
        "accuracy_error": errors.tolist(),
        "p_value": p,
        "counts": replies.counts(rows, scores.shape[1]),
    }


def _without_difference(accuracy: float, count: int) -> str:
    if count < _FEWEST_REPLIES:
        return "no difference"
    if accuracy <= _EVERYWHERE:
        return "fails everywhere"
    return "succeeds everywhere" if accuracy >= 1 - _EVERYWHERE else "no difference"


def _shape(accuracy: Floats, errors: Floats) -> str:
    first, *inner, last = accuracy
    middle = np.mean(inner or [(first + last) / 2])
    margin = 2 * np.sqrt((errors**2).mean() * (1 + 1 / max(len(inner), 1)))
    if min(first, last) > middle + margin:
        return "u-shaped"
    if abs(first - last) > 2 * np.hypot(errors[0], errors[-1]) and max(first, last) >= middle:
        return "primacy" if first > last else "recency"
    return "uneven"
