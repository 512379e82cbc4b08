"""The maps of heads, from the rows of `HeadSlopes`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.results.estimates import estimate
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats
from posbias.stats.regions import ratio
from posbias.storage.rows import Row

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
    return {name: np.split(values, np.cumsum(counts)[:-1]) for name, values in flat.items()}
