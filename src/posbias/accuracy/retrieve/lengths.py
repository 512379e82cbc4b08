"""The effective length: how long a context can be before its worst slot falls too far.

NoLiMa (arXiv 2502.05167) takes the same share of the accuracy, for the mean of the slots.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from posbias.accuracy.figures import trial_scores
from posbias.accuracy.scores import is_unscored, sampling_of
from posbias.schema import Row
from posbias.stats import paired
from posbias.stats.distances import Floats
from posbias.stats.sampling import Sampling
from posbias.stats.slots import paired_errors, slot_means

KEPT_SHARE, _NEARLY_NONE = 0.85, 0.05


class EffectiveLength(NamedTuple):
    """Each is one of the tested lengths, or 0 for none of them."""

    estimate: int
    low: int
    """Up to here, every slot is shown to keep its share."""
    high: int
    """Up to here, no slot is shown to lose it."""


def effective_length(rows: Sequence[Row], level: float) -> EffectiveLength | None:
    """It needs two lengths that could be scored. One that could not ends them, with all that are longer."""
    parts = {length: [row for row in rows if row["length"] == length] for length in {row["length"] for row in rows}}
    if len(parts) < 2 or not (lengths := list(takewhile(lambda one: not is_unscored(parts[one]), sorted(parts)))):
        return None
    tables, sampling = [trial_scores(parts[length]) for length in lengths], sampling_of(rows, level)
    if slot_means(tables[0]).mean() <= _NEARLY_NONE:
        return EffectiveLength(0, 0, 0)
    needed = KEPT_SHARE * slot_means(tables[0].T)[:, None]

    def bounds(scores: Floats, own: Sampling) -> Floats:
        return np.array([paired.overall_change(*paired.filled(needed, slot[:, None], own)) for slot in scores.T])

    def reach(holds: Sequence[bool]) -> int:
        return max(
            (length for length, _ in takewhile(lambda pair: pair[1], zip(lengths, holds, strict=True))), default=0
        )

    low = reach([bounds(scores, sampling)[:, 1].min() >= 0 for scores in tables])
    each = sampling.shared_by(len(tables) * tables[0].shape[1])
    high = reach([bounds(scores, each)[:, 2].min() >= 0 for scores in tables])
    estimate = reach([_worst(scores, sampling) >= np.nanmean(needed) - 1e-9 for scores in tables])
    return EffectiveLength(min(max(estimate, low), high), low, high)


def _worst(scores: Floats, sampling: Sampling) -> float:
    """The lowest of several noisy slots is too low. So they are drawn to their mean as far as noise explains."""
    means = slot_means(scores)
    spread, noise = ((means - means.mean()) ** 2).sum(), np.nansum(paired_errors(scores, sampling) ** 2)
    return float(means.mean() + (means.min() - means.mean()) * max(1 - noise / max(spread, 1e-12), 0))
