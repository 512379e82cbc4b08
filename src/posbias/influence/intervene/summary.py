"""The summary of `posbias intervene`, from its rows."""

from collections.abc import Sequence
from typing import Any

from posbias.influence.heads.summary import mass_slopes
from posbias.influence.intervene.schema import Condition, InterveneSummary, Movement
from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.bootstrap import Draws
from posbias.stats.distances import Floats
from posbias.stats.estimates import bounds
from posbias.stats.regions import prefix_mass, recency_mass


def summarise(
    rows: Sequence[Row], seed: int, scales: Sequence[Any], by_head: Sequence[Any], head_factors: Floats | None = None
) -> InterveneSummary:
    """Each of the `scales` is one factor, or one for each layer. `by_head` has a layer, a head and its factor."""
    bootstrap = estimates.resampling(rows, seed)
    measured: list[str] = [name for name in ("gradient", "adaptive") if name in rows[0]]
    before = {name: bootstrap.profile([row[name] for row in rows]) for name in measured}

    def condition(k: int, scale: Any, predicted: Movement | None = None) -> Condition:
        names = ["gradient"] if predicted else ["gradient", "adaptive"]
        after = {name: bootstrap.profile([row[f"scaled_{name}"][k] for row in rows]) for name in names}
        kl, top1 = (bootstrap.mean([row[f"scaled_{name}"][k] for row in rows]) for name in ("kl", "top1"))
        scaled: Condition = {
            "scale": scale,
            "profiles": {},
            "measured": _changes(before["gradient"], after["gradient"]),
            "predicted": predicted or _changes(before["adaptive"], after["adaptive"]),
            "kl": kl[0],
            "kl_interval": bounds(kl),
            "top1": top1[0],
            "top1_interval": bounds(top1),
        }
        return estimates.with_profiles(scaled, after)

    summary: InterveneSummary = {
        "kind": "intervene",
        "profiles": {},
        "scales": [condition(k, scale) for k, scale in enumerate(scales)],
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    estimates.with_profiles(summary, before)
    if head_factors is not None:
        name = ",".join(f"{layer}.{head}={scale:g}" for layer, head, scale in by_head)
        predicted = _movement(*100 * (mass_slopes(rows, bootstrap) @ (head_factors - 1)).T)
        summary["heads"] = condition(len(scales), name, predicted)
    return summary


def _changes(before: Draws, after: Draws) -> Movement:
    return _movement(
        100 * (prefix_mass(after) - prefix_mass(before)), 100 * (recency_mass(after) - recency_mass(before))
    )


def _movement(prefix: Floats, recency: Floats) -> Movement:
    return {
        "prefix_change": prefix[0],
        "prefix_change_interval": bounds(prefix),
        "recency_change": recency[0],
        "recency_change_interval": bounds(recency),
    }
