"""The parts that summaries share. An estimate `x` always has its 95% bounds beside it as `x_interval`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.stats.bootstrap import BLOCK, ENOUGH_UNITS, Bootstrap, Draws, band, interval, noise, of_each
from posbias.stats.distances import Floats, rebin, spearman, w1
from posbias.stats.regions import Regions, mass_in, prefix_mass, ratio, recency_mass, regions
from posbias.storage.rows import Row


def resampling(rows: Sequence[Row], seed: int) -> Bootstrap:
    return Bootstrap([row["document"] for row in rows], seed)


def sample_summary(bootstrap: Bootstrap, prompts: int) -> dict[str, Any]:
    return {
        "prompts": prompts,
        "documents": bootstrap.documents,
        "units": bootstrap.units,
        "enough": bootstrap.enough,
        "resampled": "blocks" if bootstrap.in_blocks else "documents",
    }


def sample_warnings(bootstrap: Bootstrap) -> list[str]:
    source = f"The prompts come from {bootstrap.documents} document{'s' * (bootstrap.documents > 1)}"
    if bootstrap.in_blocks:
        return [
            f"{source}, too few to resample. The intervals resample blocks of {BLOCK} consecutive windows "
            "instead, so they hold for this text only, not for others like it."
        ]
    if not bootstrap.enough:
        return [f"{source}. Intervals and correlations need {ENOUGH_UNITS}, so none are given. Use more prompts."]
    return []


def estimate(name: str, draws: Floats, *, recentre: bool = False) -> dict[str, Any]:
    """`name` and `name_interval`. For an array, the interval is a list of pairs."""
    return {name: draws[0], f"{name}_interval": np.moveaxis(interval(draws, recentre=recentre), 0, -1)}


def bounded(name: str, found: Floats) -> dict[str, Any]:
    """The same from an estimate followed by its two bounds, or from a list of such."""
    return {name: found.T[0], f"{name}_interval": found[..., 1:]}


def profiles_summary(draws: Mapping[str, Draws]) -> dict[str, Any]:
    """`profiles`, their pointwise `bands` and their sampling `noise`, from draws by name."""
    bands = {name: band(d) for name, d in draws.items() if len(d) > 1}
    return {
        "profiles": {name: d[0] for name, d in draws.items()},
        "bands": {name: {"low": low, "high": high} for name, (low, high) in bands.items()},
        "noise": {name: noise(d) for name, d in draws.items()},
    }


def distance(a: Draws, b: Draws, *, exact: bool = False) -> dict[str, Any]:
    """W1 and Spearman between two profiles' draws, and the W1 that equal profiles would show by chance.

    Without resamples there were too few units for a correlation, unless the profiles are `exact`.
    """
    far, alike = of_each(w1, a, b), of_each(spearman, a, b)
    alike = alike if exact or len(alike) > 1 else np.array([np.nan])
    return {
        "w1": far[0],
        "w1_interval": np.clip(interval(far, recentre=True), 0, 1),
        "spearman": alike[0],
        "spearman_interval": np.clip(interval(alike, recentre=True), -1, 1),
        "noise": noise(a, b),
    }


def shape(draws: Draws, kept: Draws | None = None) -> dict[str, Any]:
    """Masses at the ends of a profile, and the regions of its `kept` part, whose mean is scaled to 1."""
    kept = draws if kept is None else kept
    mean = mass_in(kept) / kept.shape[-1]
    parts = Regions(*(ratio(part, mean) for part in regions(kept)))
    values = {
        "prefix_mass": prefix_mass(draws),
        "middle_mass": regions(draws).masses.middle,
        "recency_mass": recency_mass(draws),
        **parts._asdict(),
        "gap": parts.gap,
        "contrast": parts.contrast,
        "index": parts.lost_in_middle,
    }
    return {key: item for name, value in values.items() for key, item in estimate(name, value).items()}


def masses(rows: Sequence[Row], name: str, most_bins: int, skip: int = 0) -> Floats:
    """`[prompts, bins]`: a value of every row, less `skip` first positions, on one axis.

    No prompt is stretched: there are at most as many bins as the shortest has positions.
    """
    bins = min(most_bins, min(len(row[name]) for row in rows) - skip)
    return np.array([rebin(row[name][skip:], bins) for row in rows])
