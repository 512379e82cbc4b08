"""The summary of `posbias profile`, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.errors import InputError
from posbias.influence.heads.summary import summarise_heads
from posbias.influence.profile.schema import ProfileSummary, RuleChoice
from posbias.models.families.alibi import alibi_slopes
from posbias.models.families.config import Config
from posbias.runs.storage.rows import Measured
from posbias.schema import Row
from posbias.stats import estimates
from posbias.stats.bootstrap import ENOUGH_UNITS, Resampled, of_each
from posbias.stats.distances import Floats, normalise, rebin, w1
from posbias.stats.estimates import distance, masses
from posbias.stats.verdict import verdict

ROLLOUTS = ("adaptive", "token_energy", "attention_only", "fixed_residual")


def summarise(
    measured: Measured, length: int, seed: int, skip: int, heads: Sequence[int], config: Config, *, relative: bool
) -> ProfileSummary:
    """Its `examples` and its `config` are left empty. `skip` first tokens stay out of the verdict."""
    rows = measured.rows
    if not any(row["gradient"].any() for row in rows):
        raise InputError("Every gradient is zero, so there is no profile. Check the weights, or pass --dtype float32.")
    bins = min(length, *(len(row["tokens"]) for row in rows))

    def draws_of(some: Sequence[Row], names: Sequence[str], skipped: int = 0) -> dict[str, Resampled]:
        resampled = estimates.resampling(some, seed)
        return {name: resampled.profile(masses(some, name, bins, skipped)) for name in names}

    bootstrap = estimates.resampling(rows, seed)
    rollouts = [name for name in ROLLOUTS if name in rows[0]]
    draws = draws_of(rows, ["gradient", *rollouts])
    kept = draws_of(rows, list(draws), skip) if skip else dict(draws)
    distances = {"gradient": {name: distance(draws["gradient"], draws[name]) for name in rollouts}}
    sample, warnings = estimates.sample_summary(bootstrap, len(rows)), estimates.sample_warnings(bootstrap)
    if blanked := [row for row in rows if "blank_out" in row]:
        # Blank-out has fewer prompts. Its distances pair it with the other profiles of those same prompts.
        paired = draws_of(blanked, ["blank_out", *draws])
        draws["blank_out"] = paired.pop("blank_out")
        kept.update(draws_of(blanked, ["blank_out"], skip))
        distances["blank_out"] = {name: distance(draws["blank_out"], other) for name, other in paired.items()}
        sample["blank_out_prompts"] = len(blanked)
        if bootstrap.enough and len(draws["blank_out"]) == 1:
            warnings.append(
                f"Blank-out has no intervals or correlations, since those need {ENOUGH_UNITS} documents. "
                "Raise --blank-out-prompts."
            )
    summary: ProfileSummary = {
        "kind": "profile",
        "verdict": verdict(kept["gradient"], enough=bootstrap.enough, skipped=skip, relative=relative),
        "profiles": {},
        "distances": distances,
        "shape": {name: estimates.shape(draws[name], kept[name]) for name in draws},
        "sample": sample,
        "mixing": [],
        "examples": [],
        "config": {},
        "warnings": warnings,
    }
    estimates.with_profiles(summary, draws)
    if rollouts:
        mixing = bootstrap.mean([row["mixing"] for row in rows])
        summary["mixing"], summary["mixing_interval"] = mixing[0].tolist(), estimates.bounds(mixing)
    if "token_energy" in draws:
        summary["rule"] = _better_rule(draws)
    if "windows" in rows[0]:
        windows = max(rows, key=lambda row: len(row["tokens"]))["windows"]
        summary["layers"] = {
            "heads": heads,
            "slopes": alibi_slopes(config),
            "windows": [int(w) or None for w in windows],
        }
    if "depth" in rows[0]:
        summary["depth"] = _by_depth([row["depth"] for row in rows], bins)
    if "head_slopes" in rows[0]:
        summary["heads"] = summarise_heads(rows, bootstrap, heads)
    if any("/" in name for name in rows[0]):  # the rollouts KERNEL/RULE
        from posbias.influence.ablations.summary import summarise_ablations

        summary["ablations"] = summarise_ablations(measured, bootstrap, draws, summary)
    return summary


def _better_rule(draws: Mapping[str, Resampled]) -> RuleChoice:
    paper, own = (of_each(w1, draws["gradient"], draws[name]) for name in ("adaptive", "token_energy"))
    low, high = bounds = estimates.bounds(paper - own)
    fits = "token_energy" if low > 0 else "adaptive" if high < 0 else None
    return {"fits": fits, "w1_gain": paper[0] - own[0], "w1_gain_interval": bounds}


def _by_depth(masses: Sequence[Floats], most_bins: int) -> dict[str, Any]:
    """From each prompt's `[layers, bins]`."""
    bins = min(most_bins, *(one.shape[1] for one in masses))
    total = sum(np.apply_along_axis(rebin, 1, one, bins) for one in masses)
    return {"influence": normalise(np.asarray(total)), "prompts": len(masses)}
