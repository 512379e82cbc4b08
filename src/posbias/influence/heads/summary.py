"""The maps of heads, from the rows of `HeadSlopes`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.schema import Row
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats
from posbias.stats.estimates import estimate
from posbias.stats.regions import ratio

ENDS = ("prefix", "recency")


def mass_slopes(rows: Sequence[Row], bootstrap: Bootstrap) -> Floats:
    """Draws `[ends, heads]` of the derivative of each end's mass, which is a ratio of two means over prompts."""
    sums = bootstrap.mean([row["end_sums"] for row in rows])[..., None]
    slopes = bootstrap.mean([row["head_slopes"] for row in rows])
    return ratio(slopes[:, :2] - ratio(sums[:, :2], sums[:, 2:]) * slopes[:, 2:], sums[:, 2:])


def summarise_heads(rows: Sequence[Row], bootstrap: Bootstrap, counts: Sequence[int]) -> dict[str, Any]:
    """Each map and its intervals as `[layer][head]`. A layer without attention has no entries."""
    by_end = zip(ENDS, mass_slopes(rows, bootstrap).swapaxes(0, 1), strict=True)
    flat = {name: values for end, draws in by_end for name, values in estimate(f"{end}_mass", draws).items()}
    maps = {name: np.split(values, np.cumsum(counts)[:-1]) for name, values in flat.items()}
    return {**maps, "stability": dict(zip(ENDS, stability(rows), strict=True))}


def stability(rows: Sequence[Row]) -> Floats:
    """For each end, the correlation between the maps from two halves of the documents. NaN if there are no two."""
    ordered = sorted(rows, key=lambda row: row["document"])
    if len(rows) < 2:
        return np.full(len(ENDS), np.nan)
    halves = ordered[: len(rows) // 2], ordered[len(rows) // 2 :]
    a, b = (mass_slopes(half, Bootstrap([0] * len(half), 0, resamples=0))[0] for half in halves)
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    return ratio((a * b).sum(axis=1), np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1)))
