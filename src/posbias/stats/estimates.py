"""The parts that summaries share. An estimate `x` always has its 95% bounds beside it as `x_interval`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from posbias.errors import counted
from posbias.schema import Distance, Profiles, Row, Sample, Shape
from posbias.stats.bootstrap import BLOCK, ENOUGH_UNITS, Bootstrap, Draws, band, interval, noise, of_each
from posbias.stats.distances import Floats, rebin, spearman, w1
from posbias.stats.regions import Regions, mass_in, prefix_mass, ratio, recency_mass, regions

P = TypeVar("P", bound=Profiles)


def resampling(rows: Sequence[Row], seed: int) -> Bootstrap:
    return Bootstrap([row["document"] for row in rows], seed)


def sample_summary(bootstrap: Bootstrap, prompts: int) -> Sample:
    return {
        "prompts": prompts,
        "documents": bootstrap.documents,
        "units": bootstrap.units,
        "enough": bootstrap.enough,
        "resampled": "blocks" if bootstrap.in_blocks else "documents",
    }


def sample_warnings(bootstrap: Bootstrap) -> list[str]:
    source = f"The prompts come from {counted(bootstrap.documents, 'document')}"
    if bootstrap.in_blocks:
        return [
            f"{source}, too few to resample. The intervals resample blocks of {BLOCK} consecutive windows "
            "instead, so they hold for this text only, not for others like it."
        ]
    if not bootstrap.enough:
        return [f"{source}. Intervals and correlations need {ENOUGH_UNITS}, so none are given. Use more prompts."]
    return []


def bounds(draws: Floats, *, recentre: bool = False) -> Any:
    """Give the `Interval` of the estimate `draws[0]`, or for an array a list of them."""
    return np.moveaxis(interval(draws, recentre=recentre), 0, -1).tolist()


def estimate(name: str, draws: Floats, *, recentre: bool = False) -> dict[str, Any]:
    """Give `name` and `name_interval`, for the parts of a summary whose keys are not fixed."""
    return {name: draws[0], f"{name}_interval": bounds(draws, recentre=recentre)}


def bounded(name: str, found: Floats) -> dict[str, Any]:
    """The same from an estimate followed by its two bounds, or from a list of such."""
    return {name: found.T[0], f"{name}_interval": found[..., 1:]}


def with_profiles(summary: P, draws: Mapping[str, Draws]) -> P:
    """Fill in the `profiles`, their pointwise `bands` and their sampling `noise`, from draws by name."""
    bands = {name: band(d).tolist() for name, d in draws.items() if len(d) > 1}
    summary["profiles"] = {name: d[0].tolist() for name, d in draws.items()}
    summary["bands"] = {name: {"low": low, "high": high} for name, (low, high) in bands.items()}
    summary["noise"] = {name: noise(d) for name, d in draws.items()}
    return summary


def distance(a: Draws, b: Draws, *, exact: bool = False) -> Distance:
    """W1 and Spearman between two profiles' draws, and the W1 that equal profiles would show by chance.

    Without resamples there were too few units for a correlation, unless the profiles are `exact`.
    """
    far, alike = of_each(w1, a, b), of_each(spearman, a, b)
    alike = alike if exact or len(alike) > 1 else np.array([np.nan])
    return {
        "w1": far[0],
        "w1_interval": np.clip(interval(far, recentre=True), 0, 1).tolist(),
        "spearman": alike[0],
        "spearman_interval": np.clip(interval(alike, recentre=True), -1, 1).tolist(),
        "noise": noise(a, b),
    }


def shape(draws: Draws, kept: Draws | None = None) -> Shape:
    """Masses at the ends of a profile, and the regions of its `kept` part, whose mean is scaled to 1."""
    kept = draws if kept is None else kept
    mean = mass_in(kept) / kept.shape[-1]
    parts = Regions(*(ratio(part, mean) for part in regions(kept)))
    prefix, middle, recency = prefix_mass(draws), regions(draws).masses.middle, recency_mass(draws)
    return {
        "prefix_mass": prefix[0],
        "prefix_mass_interval": bounds(prefix),
        "middle_mass": middle[0],
        "middle_mass_interval": bounds(middle),
        "recency_mass": recency[0],
        "recency_mass_interval": bounds(recency),
        "left": parts.left[0],
        "left_interval": bounds(parts.left),
        "middle": parts.middle[0],
        "middle_interval": bounds(parts.middle),
        "right": parts.right[0],
        "right_interval": bounds(parts.right),
        "gap": parts.gap[0],
        "gap_interval": bounds(parts.gap),
        "contrast": parts.contrast[0],
        "contrast_interval": bounds(parts.contrast),
        "index": parts.lost_in_middle[0],
        "index_interval": bounds(parts.lost_in_middle),
    }


def masses(rows: Sequence[Row], name: str, most_bins: int, skip: int = 0) -> Floats:
    """`[prompts, bins]`: a value of every row, less `skip` first positions, on one axis.

    No prompt is stretched: there are at most as many bins as the shortest has positions.
    """
    bins = min(most_bins, min(len(row[name]) for row in rows) - skip)
    return np.array([rebin(row[name][skip:], bins) for row in rows])
