"""The summary of `posbias compare` for results of `retrieve`: how each one's accuracy differs from the first's."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from posbias.results import picks
from posbias.results.estimates import bounded
from posbias.results.result import Result
from posbias.results.retrieve import accuracy_figures, trial_scores
from posbias.stats import paired, slots, unpaired
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats

_CARRIED = ("positions", "places", "items", "items_vary", "noun", "labels", "trials", "changed", "changed_interval")
_FIGURES = ("overall", "worst", "gap")


class _Side(NamedTuple):
    summary: Mapping[str, Any]
    trials: list[tuple[Any, ...]]
    """What tells each trial from others."""
    scores: Floats
    changed: Floats | None
    """`[trials, 1]`, where replies pick an option."""
    unscored: float


def summarise(results: Mapping[str, Result]) -> dict[str, Any]:
    sides = {label: _side(result) for label, result in results.items()}
    (first, base), *others = sides.items()
    changes = {label: _change(base, side) for label, side in others}
    accuracies = {
        label: {**{k: side.summary[k] for k in _CARRIED if k in side.summary}, **accuracy_figures(side.scores)}
        for label, side in sides.items()
    }
    warnings = [note for label, side in others for note in _warnings(first, base, label, side, changes[label])]
    warnings += [
        f"{side.unscored:.0%} of the replies of {label} could not be scored, and are left out of its accuracy."
        for label, side in sides.items()
        if side.unscored
    ]
    return {"accuracies": accuracies, "changes": changes, "warnings": warnings}


def _side(result: Result) -> _Side:
    summary = result.to_dict()
    rows = [row for row in result.rows if row["length"] not in summary.get("lengths_left_out", ())]
    seen: Counter[tuple[str, ...]] = Counter()
    trials = []
    for row in {row["document"]: row for row in rows}.values():
        seen[key := (row["question"], *row["answers"])] += 1
        trials.append((*key, seen[key]))
    changed = None
    if "labels" in rows[0]:
        changed = picks.changes(picks.options_picked(rows, [row["pick"] for row in rows]))[:, None]
    unscored = sum(row["score"] is None and row["outcome"] != "unlabelled" for row in rows) / len(rows)
    return _Side(summary, trials, trial_scores(rows, summary["settings"]["positions"]), changed, unscored)


def _change(base: _Side, side: _Side) -> dict[str, Any]:
    """Paired if one's trials are all among the other's. The change is then that on the trials which both have."""
    places = {trial: place for place, trial in enumerate(base.trials)}
    shared = [(places[trial], place) for place, trial in enumerate(side.trials) if trial in places]
    is_paired = len(shared) == min(len(base.trials), len(side.trials))
    ours, theirs = np.transpose(shared) if is_paired else (slice(None), slice(None))
    before, after = base.scores[ours], side.scores[theirs]
    found: dict[str, Any] = {"paired": is_paired, "trials": len(after), "falls": [], "rises": []}
    if base.changed is not None and side.changed is not None and _has_enough(base.changed[ours], side.changed[theirs]):
        found.update(bounded("changed", _by_slot(base.changed[ours], side.changed[theirs], is_paired)[0]))
    if reason := _undecidable(base, side, before, after):
        return {**found, "verdict": "undecidable", "reason": reason}
    if is_paired:
        filled = paired.filled(before, after)
        figures = [change(*filled) for change in (paired.overall_change, paired.worst_change, paired.gap_change)]
    else:
        own = [accuracy_figures(scores) for scores in (before, after)]
        figures = [unpaired.change(*(np.array([o[n], *o[f"{n}_interval"]]) for o in own)) for n in _FIGURES]
    where = {"overall": figures[0], "in the worst slot": figures[1]}
    found.update(
        {k: v for name, figure in zip(_FIGURES, figures, strict=True) for k, v in bounded(name, figure).items()}
    )
    if before.shape[1] == after.shape[1]:
        by_slot = _by_slot(before, after, is_paired)
        found.update(bounded("accuracy", by_slot))
        where.update({f"in slot {slot} of {len(by_slot)}": change for slot, change in enumerate(by_slot, 1)})
    falls, rises = [name for name, c in where.items() if c[2] < 0], [name for name, c in where.items() if c[1] > 0]
    verdict = "mixed" if falls and rises else "worse" if falls else "better" if rises else "no difference"
    return {**found, "falls": falls, "rises": rises, "verdict": verdict}


def _by_slot(before: Floats, after: Floats, is_paired: bool) -> Floats:
    """`[slots, 3]`. The bounds hold for all slots at once, so that a fall in any one can be trusted."""
    level = slots.SIGNIFICANCE / before.shape[1]
    if is_paired:
        columns = zip(*(scores.T[..., None] for scores in paired.filled(before, after)), strict=True)
        return np.array([paired.overall_change(was, now, level) for was, now in columns])
    return unpaired.change(*(np.column_stack([slots.slot_means(s), slots.wilson(s, level)]) for s in (before, after)))


def _has_enough(*tables: Floats) -> bool:
    return all(np.isfinite(scores).sum(axis=0).min() >= ENOUGH_UNITS for scores in tables)


def _undecidable(base: _Side, side: _Side, before: Floats, after: Floats) -> str | None:
    shapes = {one.summary["verdict"]["shape"] for one in (base, side)}
    if "unlabelled" in shapes:
        return "without labels there is no accuracy"
    if "unscored" in shapes or set(side.summary.get("lengths_left_out", ())) != set(
        base.summary.get("lengths_left_out", ())
    ):
        return "too many replies could not be scored"
    return None if _has_enough(before, after) else f"an interval needs {ENOUGH_UNITS} scored trials in each slot"


def _warnings(first: str, base: _Side, label: str, side: _Side, change: Mapping[str, Any]) -> list[str]:
    ours, theirs = base.summary["settings"], side.summary["settings"]
    names = {"task": "task", "scorer": "scorer", "positions": "number of slots", "lengths": "lengths"}
    differing = [name for key, name in names.items() if ours.get(key) != theirs.get(key)]
    found = [
        f"{label} and {first} differ in their {' and '.join(differing)}, which alone can change the figures."
    ] * bool(differing)
    if change["paired"] and len(base.trials) != len(side.trials):
        found.append(
            f"The changes of {label} are those on the {change['trials']:,} trials that it shares with {first}."
        )
    return found
