"""The maps of heads, from the rows of `HeadSlopes`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.schema import Row
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats
from posbias.stats.estimates import bounded
from posbias.stats.regions import ratio
from posbias.stats.simultaneous import margins

ENDS = ("prefix", "recency")
_LEAST_GROWTH = 2
"""Few prompts widen the intervals by more than the normal theory behind `growth` allows for."""


def mass_slopes(rows: Sequence[Row], bootstrap: Bootstrap) -> Floats:
    """Draws `[ends, heads]` of the derivative of each end's mass, which is a ratio of two means over prompts."""
    sums = bootstrap.mean([row["end_sums"] for row in rows])[..., None]
    slopes = bootstrap.mean([row["head_slopes"] for row in rows])
    return ratio(slopes[:, :2] - ratio(sums[:, :2], sums[:, 2:]) * slopes[:, 2:], sums[:, 2:])


def _observed_slopes(rows: Sequence[Row]) -> Floats:
    return np.asarray(mass_slopes(rows, Bootstrap([0] * len(rows), 0, resamples=0))[0])


def summarise_heads(rows: Sequence[Row], bootstrap: Bootstrap, counts: Sequence[int]) -> dict[str, Any]:
    """Give each map as `[layer][head]`, with intervals that hold for all heads of both maps at once.

    A layer without attention has no entries.
    """
    slopes = _observed_slopes(rows)
    widths, needed = np.full_like(slopes, np.nan), None
    if bootstrap.enough:
        joint = margins(slopes.ravel(), influences(rows).reshape(len(rows), -1), bootstrap)
        widths = joint.half_widths.reshape(slopes.shape)
        if np.isfinite(joint.growth) and not (np.abs(slopes) > widths).any():
            needed = math.ceil(len(rows) * max(joint.growth, _LEAST_GROWTH))
    flat: dict[str, Floats] = {}
    for end, values, width in zip(ENDS, slopes, widths, strict=True):
        flat.update(bounded(f"{end}_mass", np.stack([values, values - width, values + width], axis=1)))
    maps = {name: np.split(values, np.cumsum(counts)[:-1]) for name, values in flat.items()}
    return {**maps, "stability": dict(zip(ENDS, stability(rows), strict=True)), "prompts_needed": needed}


def influences(rows: Sequence[Row]) -> Floats:
    """Give `[prompts, ends, heads]`: the derivative of `mass_slopes` as each prompt gets more of the weight."""
    sums, slopes = (np.array([row[name] for row in rows], dtype=np.float64) for name in ("end_sums", "head_slopes"))
    total = sums[:, 2].mean()
    sums, slopes = sums[..., None] / total, slopes / total
    masses, mean = sums[:, :2].mean(axis=0), slopes.mean(axis=0)
    direct = slopes[:, :2] - masses * slopes[:, 2:]
    through_mass = (sums[:, :2] - masses * sums[:, 2:]) * mean[2:]
    return np.asarray(direct - through_mass - direct.mean(axis=0) * sums[:, 2:])


def stability(rows: Sequence[Row]) -> Floats:
    """For each end, the correlation between the maps from two halves of the documents. NaN if there are no two."""
    ordered = sorted(rows, key=lambda row: row["document"])
    if len(rows) < 2:
        return np.full(len(ENDS), np.nan)
    halves = ordered[: len(rows) // 2], ordered[len(rows) // 2 :]
    a, b = map(_observed_slopes, halves)
    a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    return ratio((a * b).sum(axis=1), np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1)))
