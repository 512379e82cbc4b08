"""The summary of `posbias retrieve`, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.results import estimates
from posbias.results.estimates import estimate
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats, spearman
from posbias.stats.regions import ratio
from posbias.stats.slots import SIGNIFICANCE, gap_interval, p_value, paired_errors, slot_means, wilson
from posbias.storage.rows import Row

OUTCOMES = ("correct", "wrong", "cut_off", "empty", "failed")
_MOST_UNSCORED, _EVERYWHERE, _FEWEST_REPLIES = 0.2, 0.05, 10
_EXAMPLES, _BINS = 5, 128


def summarise(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    seed, slots, lengths = settings["seed"], settings["positions"], settings["lengths"]

    def table(name: str) -> Floats:
        """`[trials, lengths, slots]`."""
        return np.array([row.get(name) for row in rows], dtype=np.float64).reshape(-1, max(len(lengths), 1), slots)

    scores = slot_means(table("score"))  # a trial counts once, however many lengths it has
    bootstrap = Bootstrap(range(len(scores)), seed)
    accuracy = _draws(bootstrap, scores)
    tokens = {name: table(name) for name in ("token_start", "token_stop", "token_count")}
    counts = {
        name: [sum(row["outcome"] == name for row in rows[slot::slots]) for slot in range(slots)] for name in OUTCOMES
    }
    summary: dict[str, Any] = {
        "positions": (table("place") / (table("items") - 1)).mean(axis=(0, 1)),
        "token_positions": tokens["token_start"].mean(axis=(0, 1)) + 1,
        "prompt_tokens": tokens["token_count"].mean(),
        **_accuracy(scores, seed),
        "gap": np.ptp(accuracy[0]),
        "gap_interval": gap_interval(scores),
        "counts": counts,
        "trials": len(scores),
        "by_length": [{"length": n, **_accuracy(table("score")[:, k], seed)} for k, n in enumerate(lengths)],
        "failures": _failures(rows),
    }
    curves = {"accuracy": accuracy}
    if "log_probability" in rows[0]:
        logs = table("log_probability").mean(axis=1)
        curves["log_probability"] = bootstrap.mean(logs)
        summary.update(estimate("log_probability", curves["log_probability"]))
        summary.update(log_probability_p_value=p_value(logs, seed), log_probability_error=paired_errors(logs))
    if measured := [row for row in rows if "gradient" in row]:
        spans = [(tokens[name] / tokens["token_count"]).mean(axis=(0, 1)) for name in ("token_start", "token_stop")]
        summary.update(_influence(measured, spans[0], spans[1], curves, seed))
    return {"verdict": {"shape": _shape(summary)}, **summary, "warnings": _warnings(rows, counts)}


def _draws(bootstrap: Bootstrap, scores: Floats) -> Floats:
    return ratio(bootstrap.mean(np.nan_to_num(scores)), bootstrap.mean(np.isfinite(scores)))


def _accuracy(scores: Floats, seed: int) -> dict[str, Any]:
    return {
        "accuracy": slot_means(scores),
        "accuracy_interval": wilson(scores),
        "accuracy_error": paired_errors(scores),
        "p_value": p_value(scores, seed),
    }


def _shape(summary: Mapping[str, Any]) -> str:
    counts, accuracy = summary["counts"], summary["accuracy"]
    scored = np.add(counts["correct"], counts["wrong"]) / np.sum(list(counts.values()), axis=0)
    if scored.min() < 1 - _MOST_UNSCORED:
        return "unscored"
    if summary["p_value"] > SIGNIFICANCE:
        if sum(counts["correct"]) + sum(counts["wrong"]) < _FEWEST_REPLIES:
            return "no difference"
        if accuracy.mean() <= _EVERYWHERE:
            return "fails everywhere"
        return "succeeds everywhere" if accuracy.mean() >= 1 - _EVERYWHERE else "no difference"
    first, *inner, last = accuracy
    errors = np.nan_to_num(summary["accuracy_error"])
    middle, margin = (
        np.mean(inner or [(first + last) / 2]),
        2 * np.sqrt((errors**2).mean() * (1 + 1 / max(len(inner), 1))),
    )
    if min(first, last) > middle + margin:
        return "u-shaped"
    if abs(first - last) > 2 * np.hypot(errors[0], errors[-1]) and max(first, last) >= middle:
        return "primacy" if first > last else "recency"
    return "uneven"


def _influence(
    rows: Sequence[Row], starts: Floats, stops: Floats, curves: Mapping[str, Floats], seed: int
) -> dict[str, Any]:
    """The prompts' mean profile, its density where the item sits in each slot, and how that ranks the slots."""
    draws = estimates.resampling(rows, seed).profile(estimates.masses(rows, "gradient", _BINS))
    borders = np.linspace(0, 1, draws.shape[1] + 1)
    overlap = np.clip(np.minimum(stops[:, None], borders[1:]) - np.maximum(starts[:, None], borders[:-1]), 0, None)
    density = draws @ (overlap / overlap.sum(axis=1, keepdims=True)).T * draws.shape[1]
    agreement: dict[str, Any] = {}
    for name, curve in curves.items():
        agreement.update(estimate(name, spearman(density if len(density) == len(curve) else density[:1], curve)))
    return {
        **estimates.profiles_summary({"gradient": draws}),
        **estimate("influence", density),
        "influence_prompts": len(rows),
        "item_positions": (starts + stops) / 2,
        "agreement": agreement,
    }


def _failures(rows: Sequence[Row]) -> list[Row]:
    bad = [row for row in rows if row["outcome"] != "correct"]
    chosen = [bad[place] for place in np.unique(np.linspace(0, len(bad) - 1, _EXAMPLES, dtype=int))] if bad else []
    names = ("index", "place", "items", "outcome", "answers", "reply", "error")
    return [{**{name: row.get(name) for name in names}, "prompt": _abridged(row["prompt"])} for row in chosen]


def _abridged(prompt: str) -> str:
    return prompt if len(prompt) <= 6000 else f"{prompt[:3000]}\n[… in full in rows.jsonl …]\n{prompt[-3000:]}"


def _warnings(rows: Sequence[Row], counts: Mapping[str, Sequence[int]]) -> list[str]:
    notes = {
        "failed": "requests failed. With --out, the same command sends them again",
        "cut_off": "replies were cut off before an answer. Raise --max-new-tokens",
        "empty": "replies were empty",
    }
    warnings = [
        f"Left out of the accuracy: {sum(counts[name]):,} of {len(rows):,} {note}."
        for name, note in notes.items()
        if any(counts[name])
    ]
    if (limited := sum(row["ended"] == "limit" and row["outcome"] == "wrong" for row in rows)) > len(rows) / 10:
        warnings.append(
            f"{limited:,} wrong replies ran into the token limit. If they look unfinished, raise --max-new-tokens."
        )
    return warnings
