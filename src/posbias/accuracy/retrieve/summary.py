"""The summary of `posbias retrieve`, from its scored rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.accuracy import replies
from posbias.accuracy.figures import findings, trial_scores
from posbias.accuracy.retrieve.baselines import add_baselines
from posbias.accuracy.retrieve.lengths import effective_length
from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.accuracy.scores import is_unscored, lengths_left_out, sampling_of, table_of
from posbias.accuracy.tasks.base import Task
from posbias.schema import Plan, Row
from posbias.scoring.rules import RULES
from posbias.stats import estimates
from posbias.stats.bootstrap import ENOUGH_UNITS, Bootstrap
from posbias.stats.distances import Floats, spearman
from posbias.stats.regions import ratio
from posbias.stats.sampling import SIGNIFICANCE
from posbias.stats.slots import p_value, paired_errors

_BINS = 128
_WITHOUT_GAP = ("no difference", "succeeds everywhere", "fails everywhere")


def dry_summary(plan: Plan) -> RetrieveSummary:
    return {
        "kind": "retrieve",
        "profiles": {},
        "dry_run": True,
        "plan": plan,
        "positions": [],
        "accuracy": [],
        "warnings": [],
    }


def _kept(rows: Sequence[Row]) -> list[Row]:
    left_out = lengths_left_out(rows)
    return [row for row in rows if row["length"] not in left_out]


def has_verdict(rows: Sequence[Row], task: Task) -> bool:
    return not is_unscored(_kept(rows)) and task.is_readable(rows)


def is_clear(rows: Sequence[Row], task: Task, seed: int, level: float) -> bool:
    """With several lengths, the effective one must be clear too."""
    length = effective_length(rows, level)
    return (not length or length.low == length.high) and task.is_clear(_kept(rows), seed, level)


def summarise(
    rows: Sequence[Row], task: Task, seed: int, level: float = SIGNIFICANCE, *, is_limit_fixed: bool = False
) -> RetrieveSummary:
    """The main figures pool the lengths, but leave out any length of which too little could be scored."""
    left_out, kept = lengths_left_out(rows), _kept(rows)
    by_length = {length: [row for row in rows if row["length"] == length] for length in task.lengths}

    def table(name: str) -> Floats:
        return table_of(kept, [row[name] for row in kept])

    starts, stops, sizes = table("token_start"), table("token_stop"), table("token_count")
    summary: RetrieveSummary = {
        "kind": "retrieve",
        "profiles": {},
        "positions": task.depths(kept),
        "token_positions": (starts.mean(axis=(0, 1)) + 1).tolist(),
        "prompt_tokens": sizes.mean(),
        "trials": len(starts),
        "level": level,
        "noun": task.noun,
        "by_length": [{"length": length, **findings(part, seed, level)} for length, part in by_length.items()],
        "lengths_left_out": left_out,
        "failures": replies.failures(rows),
        "warnings": replies.warnings(rows, left_out, is_fixed=is_limit_fixed),
    }
    summary = {**summary, **findings(kept, seed, level), **task.figures(kept, seed, level)}
    if summary["verdict"]["shape"] in _WITHOUT_GAP:
        summary["gap_ruled_out"] = summary["gap_interval"][1]
    if has_verdict(rows, task):
        add_baselines(summary, rows, kept, level)
    if length := effective_length(rows, level):
        summary["effective_length"] = length.estimate or None
        summary["effective_length_interval"] = [length.low, length.high]
    if task.rules == RULES:
        summary["scorers"] = replies.by_scorer(rows)
    if counts := replies.server_tokens(rows):
        summary["server_tokens"] = counts
    if starts.shape[1] == 1:
        places, items = table("place")[:, 0] + 1, table("items")
        summary["places"], summary["items"] = places.mean(axis=0).tolist(), items.mean()
        summary["items_vary"] = bool(np.ptp(places, axis=0).any() or np.ptp(items))
    if len(starts) < ENOUGH_UNITS:
        summary["warnings"].append(f"Intervals need {ENOUGH_UNITS} trials, so none are given. Raise --trials.")
    scores, bootstrap = trial_scores(kept), Bootstrap(range(len(starts)), seed)
    sampling = sampling_of(kept, level)
    accuracy = ratio(bootstrap.mean(np.nan_to_num(scores)), bootstrap.mean(np.isfinite(scores)))
    curves = {"accuracy": sampling.widened(accuracy, scores)}
    # After reasoning, the start of the reply is not where the answer goes.
    if task.has_log_probability and all("log_probability" in row and not row["reasoned"] for row in kept):
        logs = table("log_probability").mean(axis=1)
        curves["log_probability"] = draws = sampling.widened(bootstrap.mean(logs), logs)
        summary["log_probability"], summary["log_probability_interval"] = draws[0].tolist(), estimates.bounds(draws)
        summary["log_probability_p_value"] = p_value(logs, seed, sampling)
        summary["log_probability_error"] = paired_errors(logs, sampling).tolist()
    if measured := [row for row in kept if "gradient" in row]:
        spans = [(ends / sizes).mean(axis=(0, 1)) for ends in (starts, stops)]
        _add_influence(summary, measured, spans[0], spans[1], curves, seed)
    return summary


def _add_influence(
    summary: RetrieveSummary,
    rows: Sequence[Row],
    starts: Floats,
    stops: Floats,
    curves: Mapping[str, Floats],
    seed: int,
) -> None:
    """Add the prompts' mean profile, its density where the item sits in each slot, and how that ranks the slots."""
    trials = len({row["document"] for row in rows})
    # The prompts of a trial share their text, so only whole trials are units, and never blocks of them.
    masses = estimates.masses(rows, "gradient", _BINS)
    draws = estimates.resampling(rows, seed).profile(masses)[: None if trials >= ENOUGH_UNITS else 1]
    numbers = np.array([row["document"] for row in rows])
    by_trial = np.array([masses[numbers == number].mean(axis=0) for number in np.unique(numbers)])
    draws = np.maximum(sampling_of(rows).widened(draws, by_trial), 0)
    borders = np.linspace(0, 1, draws.shape[1] + 1)
    overlap = np.clip(np.minimum(stops[:, None], borders[1:]) - np.maximum(starts[:, None], borders[:-1]), 0, None)
    density = draws @ (overlap / overlap.sum(axis=1, keepdims=True)).T * draws.shape[1]
    agreement: dict[str, Any] = {}
    for name, curve in curves.items():
        agreement.update(estimates.estimate(name, spearman(density, curve) if len(draws) > 1 else np.array([np.nan])))
    estimates.with_profiles(summary, {"gradient": draws})
    summary["influence"], summary["influence_interval"] = density[0].tolist(), estimates.bounds(density)
    summary["influence_prompts"], summary["item_positions"] = len(rows), ((starts + stops) / 2).tolist()
    summary["agreement"] = agreement
