"""The accuracy with the relevant item alone and with no item, which are a task's ceiling and its floor."""

from collections.abc import Sequence

import numpy as np

from posbias.accuracy.columns import Column
from posbias.accuracy.figures import share, trial_scores
from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.accuracy.scores import MOST_LOST, sampling_of
from posbias.schema import Row
from posbias.stats import paired
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.stats.slots import slot_means

NAMES = {"alone": "the item alone", "no_item": "no item"}


def add_baselines(summary: RetrieveSummary, rows: Sequence[Row], kept: Sequence[Row], level: float) -> None:
    """`kept` are those of the `rows` that the main figures count."""
    if (alone := _scores(summary, rows, "alone")) is not None:
        summary["alone"], summary["alone_interval"] = share(alone, level)
        if "measure" in summary:
            summary["noise_floor"] = 1 - np.nanmean(alone)
        in_context = slot_means(trial_scores(kept).T)
        if (both := np.isfinite(alone + in_context)).sum() >= ENOUGH_UNITS:
            sampling = sampling_of(kept, level).of(both)
            lost, *interval = paired.overall_change(in_context[both, None], alone[both, None], sampling)
            summary["lost_to_context"], summary["lost_to_context_interval"] = lost, interval
    if (floor := _scores(summary, rows, "no_item")) is not None:
        summary["no_item"], summary["no_item_interval"] = share(floor, level)


def _scores(summary: RetrieveSummary, rows: Sequence[Row], name: str) -> Floats | None:
    """Give `[trials]`, or None if they were not asked or too many requests failed."""
    firsts = {row["document"]: row for row in reversed(rows)}
    own = [Column(name).read(firsts[trial]) for trial in sorted(firsts)]
    if not all("outcome" in row for row in own):
        return None
    if len(lost := [row for row in own if row["score"] is None]) > MOST_LOST * len(own):
        summary["warnings"].append(
            f"There is no accuracy with {NAMES[name]}, since {len(lost):,} of those {len(own):,} requests failed "
            f"({lost[0].get('error') or lost[0]['outcome']}). --no-baselines leaves them out."
        )
        return None
    return np.array([row["score"] for row in own], dtype=np.float64)
