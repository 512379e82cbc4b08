"""The summary of `posbias intervene`, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from posbias.results import estimates
from posbias.results.estimates import estimate
from posbias.results.heads import mass_slopes
from posbias.stats.bootstrap import Draws
from posbias.stats.distances import Floats
from posbias.stats.regions import prefix_mass, recency_mass
from posbias.storage.rows import Row

_SOURCES = {"gradient": "measured", "adaptive": "predicted"}


def summarise(rows: Sequence[Row], settings: Mapping[str, Any], head_factors: Floats | None = None) -> dict[str, Any]:
    bootstrap = estimates.resampling(rows, settings["seed"])
    names: list[str] = [name for name in ("gradient", "adaptive") if name in rows[0]]
    before = {name: bootstrap.profile([row[name] for row in rows]) for name in names}

    def condition(k: int, names: Sequence[str]) -> dict[str, Any]:
        after = {name: bootstrap.profile([row[f"scaled_{name}"][k] for row in rows]) for name in names}
        return {
            **estimates.profiles_summary(after),
            **{_SOURCES[name]: _changes(before[name], after[name]) for name in names},
            **estimate("kl", bootstrap.mean([row["scaled_kl"][k] for row in rows])),
            **estimate("top1", bootstrap.mean([row["scaled_top1"][k] for row in rows])),
        }

    scales = [*settings["scales"], *([settings["layer_scales"]] if settings["layer_scales"] else [])]
    summary = {
        **estimates.profiles_summary(before),
        "scales": [{"scale": scale, **condition(k, names)} for k, scale in enumerate(scales)],
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    if head_factors is not None:
        name = ",".join(f"{layer}.{head}={scale:g}" for layer, head, scale in settings["head_scales"])
        predicted = _in_points(*(mass_slopes(rows, bootstrap) @ (head_factors - 1)).T)
        summary["heads"] = {"scale": name, **condition(len(scales), ["gradient"]), "predicted": predicted}
    return summary


def _changes(before: Draws, after: Draws) -> dict[str, Any]:
    return _in_points(prefix_mass(after) - prefix_mass(before), recency_mass(after) - recency_mass(before))


def _in_points(prefix: Floats, recency: Floats) -> dict[str, Any]:
    """Changes in percentage points, with paired intervals."""
    return {**estimate("prefix_change", 100 * prefix), **estimate("recency_change", 100 * recency)}
