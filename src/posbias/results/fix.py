"""The choice among corrections, and the summary of `posbias fix`, from its rows."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from posbias.results.estimates import bounded, estimate
from posbias.results.retrieve import accuracy_figures
from posbias.stats import paired
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats
from posbias.stats.slots import SIGNIFICANCE
from posbias.storage.rows import Row


def candidates_of(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each candidate's figures on the validation rows, and why it is `ruled_out`, if it is."""
    usable = [name for name in settings["methods"] if not settings["tried"][name]["refusal"]]
    before = _scores(rows, "validation", "none")
    found: dict[str, dict[str, Any]] = {"none": {**accuracy_figures(before), "ruled_out": None}}
    for name in settings["methods"]:
        if name not in usable:
            found[name] = {"ruled_out": f"it cannot be used: {settings['tried'][name]['refusal']}"}
            continue
        after, harm = _scores(rows, "validation", name), _harm(rows, "validation", name, settings["seed"])
        found[name] = {
            **accuracy_figures(after),
            "change": _changes(before, after),
            "harm": harm,
            "seconds": settings["tried"][name]["seconds"],
            "ruled_out": ruled_out(before, after, harm, settings["max_harm"], len(usable)),
        }
    return found


def ruled_out(before: Floats, after: Floats, harm: Mapping[str, Any], max_harm: float, candidates: int) -> str | None:
    """Several candidates share the chance of a false gain, so that trying more does not make one likelier."""
    if reason := _too_harmful(harm, max_harm):
        return reason
    if not paired.overall_change(before, after, SIGNIFICANCE / candidates)[1] > 0:
        return "it is not shown to raise the accuracy"
    return "it lowers the worst slot" if after.mean(axis=0).min() < before.mean(axis=0).min() else None


def _too_harmful(harm: Mapping[str, Any], max_harm: float) -> str | None:
    if not harm["loss_change"] <= max_harm:
        return "it raises the loss on ordinary text by more than --max-harm allows"
    return "it lowers the accuracy on reading questions" if harm["reading_change_interval"][1] < 0 else None


def harm_in_proof(rows: Sequence[Row], settings: Mapping[str, Any]) -> str | None:
    """Why the correction that the validation chose is not delivered after all, if it is not."""
    if settings["chosen"] == "none":
        return None
    if paired.overall_change(_scores(rows, "test", "none"), _scores(rows, "test", "after"))[2] < 0:
        return "on the test rows it lowers the accuracy"
    reason = _too_harmful(_harm(rows, "test", "after", settings["seed"]), settings["max_harm"])
    return reason and f"on the test rows {reason}"


def chosen_of(candidates: Mapping[str, Mapping[str, Any]]) -> str:
    """Of those that are not ruled out, the best by its worst slot and its mean together."""
    left = {name: c["worst"] + c["overall"] for name, c in candidates.items() if not c["ruled_out"]}
    return max(left, key=left.__getitem__)


def summarise(rows: Sequence[Row], settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen, candidates = settings["chosen"], candidates_of(rows, settings)
    if reason := harm_in_proof(rows, settings):
        candidates[chosen]["ruled_out"], chosen = reason, "none"
    name, test = "none" if chosen == "none" else "after", _part(rows, "test")
    before, after = _scores(rows, "test", "none"), _scores(rows, "test", name)
    places = _table(test, "place")
    return {
        "chosen": chosen,
        "exported": bool(settings.get("exported")),
        "positions": (places / places[:, -1:]).mean(axis=0),
        "trials": len(before),
        "prompt_tokens": np.mean([row["token_count"] for row in test]),
        "before": accuracy_figures(before),
        "after": accuracy_figures(after),
        "change": _changes(before, after),
        "harm": _harm(rows, "test", name, settings["seed"]),
        "candidates": candidates,
    }


def _part(rows: Sequence[Row], part: str) -> list[Row]:
    return [row for row in rows if row.get("part") == part]


def _scores(rows: Sequence[Row], part: str, name: str) -> Floats:
    """`[trials, slots]`."""
    return _table(_part(rows, part), f"{name}/score")


def _table(rows: Sequence[Row], name: str) -> Floats:
    """`[trials, slots]`, as the mean over the distances of a chain."""
    shape = rows[-1]["document"] + 1, -1, rows[-1].get("slot", 0) + 1
    return np.asarray(np.array([row[name] for row in rows], dtype=np.float64).reshape(shape).mean(axis=1))


def _changes(before: Floats, after: Floats) -> dict[str, Any]:
    changes = {"overall": paired.overall_change, "worst": paired.worst_change, "gap": paired.gap_change}
    return {key: item for name, change in changes.items() for key, item in bounded(name, change(before, after)).items()}


def _harm(rows: Sequence[Row], split: str, name: str, seed: int) -> dict[str, Any]:
    text, asked = _part(rows, f"{split} text"), _part(rows, f"{split} reading")
    bootstrap = Bootstrap(range(len(text)), seed)
    was, loss, kl = (
        bootstrap.mean([row.get(key, 0.0) for row in text]) for key in ("none/loss", f"{name}/loss", f"{name}/kl")
    )
    before, after = (_scores(rows, f"{split} reading", which) for which in ("none", name))
    alike = [SequenceMatcher(None, row["none/reply"].split(), row[f"{name}/reply"].split()).ratio() for row in asked]
    return {
        "loss_before": was[0],
        "loss": loss[0],
        **estimate("loss_change", loss / was - 1),
        **estimate("kl", kl),
        "reading_before": before.mean(),
        "reading": after.mean(),
        **bounded("reading_change", paired.overall_change(before, after)),
        "drift": 1 - np.mean(alike),
    }
