"""The summary of `posbias intervene`, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from posbias.results import estimates
from posbias.results.estimates import estimate
from posbias.stats.distances import Floats
from posbias.stats.regions import prefix_mass, recency_mass
from posbias.storage.rows import Row


def summarise(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    bootstrap = estimates.resampling(rows, settings["seed"])
    before = {name: bootstrap.profile([row[name] for row in rows]) for name in ("gradient", "adaptive")}
    conditions = [*settings["scales"], *([settings["layer_scales"]] if settings["layer_scales"] else [])]
    scales = []
    for k, scale in enumerate(conditions):
        after = {name: bootstrap.profile([row[f"scaled_{name}"][k] for row in rows]) for name in before}
        scales.append(
            {
                "scale": scale,
                **estimates.profiles_summary(after),
                "measured": _changes(before["gradient"], after["gradient"]),
                "predicted": _changes(before["adaptive"], after["adaptive"]),
                **estimate("kl", bootstrap.mean([row["scaled_kl"][k] for row in rows])),
                **estimate("top1", bootstrap.mean([row["scaled_top1"][k] for row in rows])),
            }
        )
    return {
        **estimates.profiles_summary(before),
        "scales": scales,
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }


def _changes(before: Floats, after: Floats) -> dict[str, Any]:
    """In percentage points, with paired intervals."""
    return {
        **estimate("prefix_change", 100 * (prefix_mass(after) - prefix_mass(before))),
        **estimate("recency_change", 100 * (recency_mass(after) - recency_mass(before))),
    }
