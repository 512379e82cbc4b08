"""The summary of `posbias retrieve`, from its scored rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.results import estimates, picks, replies
from posbias.results.estimates import estimate
from posbias.results.scores import is_unscored, lengths_left_out, table_of
from posbias.stats import slots
from posbias.stats.bootstrap import ENOUGH_UNITS, Bootstrap
from posbias.stats.distances import Floats, spearman
from posbias.stats.regions import ratio
from posbias.stats.slots import SIGNIFICANCE, p_value, paired_errors, slot_means
from posbias.storage.rows import Row

_EVERYWHERE, _FEWEST_REPLIES = 0.05, 10
_BINS = 128


def summarise(rows: Sequence[Row], settings: Mapping[str, Any], *, depth_in_tokens: bool = False) -> dict[str, Any]:
    """The main figures pool the lengths, but leave out any length of which too little could be scored."""
    seed, positions, lengths = settings["seed"], settings["positions"], settings["lengths"]
    parts = {length: [row for row in rows if row["length"] == length] for length in lengths}
    by_length = [{"length": length, **_accuracy(part, positions, seed)} for length, part in parts.items()]
    left_out = lengths_left_out(rows)
    kept = [row for row in rows if row["length"] not in left_out]

    def table(name: str) -> Floats:
        return _table(kept, name)

    starts, stops, sizes = (table(f"token_{name}") for name in ("start", "stop", "count"))
    offsets = starts - starts[..., :1] if depth_in_tokens else table("place")
    summary: dict[str, Any] = {
        **_accuracy(kept, positions, seed),
        "positions": np.nan_to_num(ratio(offsets, offsets[..., -1:])).mean(axis=(0, 1)),
        "token_positions": starts.mean(axis=(0, 1)) + 1,
        "prompt_tokens": sizes.mean(),
        "trials": len(starts),
        "by_length": by_length,
        "lengths_left_out": left_out,
        **replies.summarise(rows),
        **(_of_picks(kept, seed) if "labels" in rows[0] else {}),
        **(_by_distance(kept, settings) if "distance" in rows[0] else {}),
    }
    if starts.shape[1] == 1:
        places, items = table("place")[:, 0] + 1, table("items")
        summary.update(
            places=places.mean(axis=0),
            items=items.mean(),
            items_vary=bool(np.ptp(places, axis=0).any() or np.ptp(items)),
        )
    warnings = replies.warnings(rows, left_out, is_fixed=settings.get("max_new_tokens_given", False))
    if len(starts) < ENOUGH_UNITS:
        warnings.append(f"Intervals need {ENOUGH_UNITS} trials, so none are given. Raise --trials.")
    scores, bootstrap = slot_means(table("score")), Bootstrap(range(len(starts)), seed)
    curves = {"accuracy": ratio(bootstrap.mean(np.nan_to_num(scores)), bootstrap.mean(np.isfinite(scores)))}
    # After reasoning, the start of the reply is not where the answer goes.
    if all("log_probability" in row and not row["reasoned"] for row in kept):
        logs = table("log_probability").mean(axis=1)
        curves["log_probability"] = bootstrap.mean(logs)
        summary.update(estimate("log_probability", curves["log_probability"]))
        summary.update(log_probability_p_value=p_value(logs, seed), log_probability_error=paired_errors(logs))
    if measured := [row for row in kept if "gradient" in row]:
        spans = [(ends / sizes).mean(axis=(0, 1)) for ends in (starts, stops)]
        summary.update(_influence(measured, spans[0], spans[1], curves, seed))
    return {**summary, "warnings": warnings}


def _table(rows: Sequence[Row], name: str) -> Floats:
    return table_of(rows, [row.get(name) for row in rows])


def _trial_scores(rows: Sequence[Row]) -> Floats:
    """`[trials, slots]`. A trial counts once, however many lengths and distances it has."""
    return slot_means(_table(rows, "score"))


def _of_picks(rows: Sequence[Row], seed: int) -> dict[str, Any]:
    found = {
        "labels": rows[0]["labels"],
        **picks.pick_figures(rows, [row["pick"] for row in rows], seed),
        "unreadable": sum(row["outcome"] == "unreadable" for row in rows),
    }
    known = [row.get("label_log_probabilities") for row in rows]
    if any(known):
        likeliest = [int(np.argmax(logs)) if logs else None for logs in known]
        scores = [
            pick == row["slot"] if row["answers"] and pick is not None else None
            for row, pick in zip(rows, likeliest, strict=True)
        ]
        table = np.array(scores, dtype=np.float64).reshape(-1, len(found["labels"]))
        found["by_probability"] = {**picks.pick_figures(rows, likeliest, seed), **accuracy_figures(table)}
    return found


def _by_distance(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    positions, seed = settings["positions"], settings["seed"]
    parts = {distance: [row for row in rows if row["distance"] == distance] for distance in settings["distances"]}
    means = np.transpose([slot_means(_trial_scores(part).T) for part in parts.values()])
    entries = [
        {"distance": distance, "between": np.mean([row["between"] for row in part]), **_accuracy(part, positions, seed)}
        for distance, part in parts.items()
    ]
    return {"by_distance": entries, "distance_p_value": p_value(means, seed)}


def accuracy_figures(scores: Floats) -> dict[str, Any]:
    """`accuracy` by slot, `overall`, `worst` and `gap`, each with its interval, from `[trials, slots]`."""
    accuracy, enough = slot_means(scores), np.isfinite(scores).sum(axis=0) >= ENOUGH_UNITS
    found: dict[str, Any] = {
        "accuracy": accuracy,
        "accuracy_interval": np.where(enough[:, None], slots.wilson(scores), np.nan),
    }
    for name, value, interval in (
        ("overall", accuracy.mean(), slots.overall_interval),
        ("worst", accuracy.min(), slots.worst_interval),
        ("gap", np.ptp(accuracy), slots.gap_interval),
    ):
        found.update({name: value, f"{name}_interval": interval(scores) if enough.all() else [np.nan, np.nan]})
    return found


def _accuracy(rows: Sequence[Row], positions: int, seed: int) -> dict[str, Any]:
    scores, labelled = _trial_scores(rows), [row for row in rows if row["answers"]]
    found = {
        **accuracy_figures(scores),
        "accuracy_error": paired_errors(scores),
        "p_value": p_value(scores, seed),
        "counts": replies.counts(rows, positions),
    }
    if not labelled:
        return {"verdict": {"shape": "unlabelled"}, **found}
    return {"verdict": {"shape": "unscored" if is_unscored(labelled) else _shape(found, len(labelled))}, **found}


def _shape(found: Mapping[str, Any], count: int) -> str:
    accuracy = found["accuracy"]
    if found["p_value"] > SIGNIFICANCE:
        if count < _FEWEST_REPLIES:
            return "no difference"
        if accuracy.mean() <= _EVERYWHERE:
            return "fails everywhere"
        return "succeeds everywhere" if accuracy.mean() >= 1 - _EVERYWHERE else "no difference"
    first, *inner, last = accuracy
    errors = np.nan_to_num(found["accuracy_error"])
    middle = np.mean(inner or [(first + last) / 2])
    margin = 2 * np.sqrt((errors**2).mean() * (1 + 1 / max(len(inner), 1)))
    if min(first, last) > middle + margin:
        return "u-shaped"
    if abs(first - last) > 2 * np.hypot(errors[0], errors[-1]) and max(first, last) >= middle:
        return "primacy" if first > last else "recency"
    return "uneven"


def _influence(
    rows: Sequence[Row], starts: Floats, stops: Floats, curves: Mapping[str, Floats], seed: int
) -> dict[str, Any]:
    """The prompts' mean profile, its density where the item sits in each slot, and how that ranks the slots."""
    trials = len({row["document"] for row in rows})
    # The prompts of a trial share their text, so only whole trials are units, and never blocks of them.
    resampled = estimates.resampling(rows, seed).profile(estimates.masses(rows, "gradient", _BINS))
    draws = resampled[: None if trials >= ENOUGH_UNITS else 1]
    borders = np.linspace(0, 1, draws.shape[1] + 1)
    overlap = np.clip(np.minimum(stops[:, None], borders[1:]) - np.maximum(starts[:, None], borders[:-1]), 0, None)
    density = draws @ (overlap / overlap.sum(axis=1, keepdims=True)).T * draws.shape[1]
    agreement: dict[str, Any] = {}
    for name, curve in curves.items():
        agreement.update(estimate(name, spearman(density, curve) if len(draws) > 1 else np.array([np.nan])))
    return {
        **estimates.profiles_summary({"gradient": draws}),
        **estimate("influence", density),
        "influence_prompts": len(rows),
        "item_positions": (starts + stops) / 2,
        "agreement": agreement,
    }
