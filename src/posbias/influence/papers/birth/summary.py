"""The summary of `posbias birth`, from its rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.influence.papers.birth.schema import BirthSummary
from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.bootstrap import Bootstrap, Draws, of_each
from posbias.stats.distances import normalise, spearman
from posbias.stats.estimates import distance, estimate
from posbias.stats.regions import ratio, region_weights
from posbias.stats.verdict import verdict
from posbias.theory.closed_forms import AlphaFit, continuous_profile

GOOD_W1, GOOD_SPEARMAN = 0.05, 0.95


def summarise(
    rows: Sequence[Row], length: int, seed: int, layers: int, losses: Mapping[int, float | None]
) -> BirthSummary:
    """`losses` has the training loss at each step that was measured."""
    bootstrap = estimates.resampling(rows, seed)
    names: list[str] = [name for name in ("untrained", "without_rope", "pretrained") if name in rows[0]]
    draws: dict[str, Draws] = {name: bootstrap.profile([row[name] for row in rows]) for name in names}
    fit = AlphaFit(length, layers)
    alphas = of_each(fit.alphas, draws["untrained"])
    alpha = float(alphas[0])
    draws.update(theory=fit.profiles(alphas), continuous=continuous_profile(length, layers, alpha)[None])
    distances = {
        "untrained": {name: distance(draws["untrained"], d) for name, d in draws.items() if name != "untrained"}
    }
    alike = spearman(draws["untrained"][0], draws["theory"][0])
    summary: BirthSummary = {
        "kind": "birth",
        "verdict": verdict(draws["untrained"], enough=bootstrap.enough),
        "profiles": {},
        "alpha": alpha,
        "alpha_interval": estimates.bounds(alphas),
        "good_fit": bool(distances["untrained"]["theory"]["w1"] <= GOOD_W1 and alike >= GOOD_SPEARMAN),
        "distances": distances,
        "parts": {name: _parts(d) for name, d in draws.items()},
        "dead_zone": {
            "layers": layers,
            "log10_pure_attention": -math.lgamma(layers) / math.log(10),
            "residual_floor": layers * alpha * (1 - alpha) ** (layers - 1),
        },
        "training": [
            {"step": step, "loss": loss, **_snapshot(rows, bootstrap, f"step{step}")} for step, loss in losses.items()
        ],
        "boundaries": _boundaries(rows),
        "sample": estimates.sample_summary(bootstrap, len(rows)),
        "warnings": estimates.sample_warnings(bootstrap),
    }
    return estimates.with_profiles(summary, draws)


def _parts(draws: Draws) -> dict[str, Any]:
    length = draws.shape[1]
    tail, delta = draws @ region_weights(length)[0] * length / 5, draws[:, -1]
    return {
        **estimate("primacy_tail", tail),
        **estimate("dead_zone", 1 - tail - delta),
        **estimate("recency_delta", delta),
        **estimate("peak_to_trough", of_each(lambda d: ratio(d.max(axis=1), d.min(axis=1)), draws), recentre=True),
    }


def _snapshot(rows: Sequence[Row], bootstrap: Bootstrap, name: str) -> dict[str, Any]:
    """The pathways are on the scale of the whole profile, so they do not sum to 1 themselves."""
    full = bootstrap.resampled([row[name] for row in rows])
    split = [part for part in ("value", "score") if f"{name}/{part}" in rows[0]]
    pathways = {part: np.mean([row[f"{name}/{part}"] for row in rows], axis=0) / full[0].sum() for part in split}
    return {"profile": normalise(full[0]), "pathways": pathways, **_parts(full.normalised())}


def _boundaries(rows: Sequence[Row]) -> dict[str, Any] | None:
    """The packed prompt with the most documents. Over all prompts, boundaries would average away."""
    row = max(rows, key=lambda row: len(row.get("boundaries", ())))
    if "pretrained" not in row or not len(row.get("boundaries", ())):
        return None
    profiles = {name: normalise(row[name]) for name in ("untrained", "pretrained")}
    return {"prompt": row["index"], "starts": row["boundaries"] + 1, "profiles": profiles}
