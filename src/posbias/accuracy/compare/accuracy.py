"""The summary of `posbias compare` for results of `retrieve`: how each one's accuracy differs from the first's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from posbias.accuracy import picks
from posbias.accuracy.compare.schema import CompareSummary
from posbias.accuracy.compare.setups import Saved, differences_of_the_pipeline, differences_of_the_test
from posbias.accuracy.compare.swaps import is_another_model
from posbias.accuracy.figures import accuracy_figures
from posbias.accuracy.schema import Accuracy
from posbias.accuracy.scores import LOST, is_unscored, lengths_left_out, parts_of, sampling_of, score_of, table_of
from posbias.accuracy.stopping import level_of
from posbias.schema import Fields
from posbias.stats import paired, signs, slots, unpaired
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.stats.estimates import bounded
from posbias.stats.sampling import SIGNIFICANCE, Sampling

_CARRIED = ("positions", "places", "items", "items_vary", "noun", "labels", "trials", "changed", "changed_interval")
_FIGURES = ("overall", "worst", "gap")
_UNSCORED = "too many replies could not be scored"
_SWAPPED = (
    "the same prompts now get other replies, so the server seems to have another model under the same name. If that is "
    "meant, make the baseline again"
)

Tables = Mapping[str, Floats]
"""Scores as `[trials, slots]`: under "" of the whole result, and if there are several, of each length and distance."""


class _Side(NamedTuple):
    saved: Saved
    tables: Tables
    changed: Floats | None
    """`[trials, 1]`, where replies pick an option."""
    left_out: list[int]
    """The lengths of which too little could be scored."""

    @property
    def sampling(self) -> Sampling:
        return sampling_of(self.saved.rows)

    @property
    def figures(self) -> Accuracy:
        return accuracy_figures(self.tables[""], sampling_of(self.saved.rows, level_of(self.saved.summary)))


class Pairing(NamedTuple):
    is_paired: bool
    before: Sampling
    after: Sampling

    def swapped(self) -> "Pairing":
        return Pairing(self.is_paired, self.after, self.before)

    @property
    def joint(self) -> Sampling:
        """Paired trials have the groups of the result that shares more contexts, if the two differ."""
        return min(self.after, self.before, key=lambda one: np.inf if one.groups is None else len(set(one.groups)))


def add_accuracies(summary: CompareSummary, results: Mapping[str, Saved]) -> None:
    sides = {label: _side(saved) for label, saved in results.items()}
    (first, base), *others = sides.items()
    changes = {label: _change(base, side) for label, side in others}
    accuracies = {
        label: {**{k: v for k, v in side.saved.summary.items() if k in _CARRIED}, **side.figures}
        for label, side in sides.items()
    }
    warnings = [note for label, side in others for note in _warnings(first, base, label, side, changes[label])]
    for label, (_, rows) in results.items():
        if lost := sum(row["outcome"] in LOST for row in rows):
            warnings.append(
                f"{lost:,} of the {len(rows):,} requests of {label} failed, and are left out of its accuracy."
            )
    if all("measure" in saved.summary for saved in results.values()):
        summary["measure"] = "agreement"
    summary.update({"accuracies": accuracies, "changes": changes, "warnings": warnings})


def _side(saved: Saved) -> _Side:
    left_out = lengths_left_out(saved.rows)
    rows = [row for row in saved.rows if row["length"] not in left_out]
    tables = {
        where: slots.slot_means(table_of(part, list(map(score_of, part))))
        for where, part in {"": rows, **parts_of(rows)}.items()
    }
    changed = picks.changes(rows)[:, None] if "changed" in saved.summary else None
    return _Side(saved, tables, changed, left_out)


def _with_failures_as_wrong(side: _Side) -> Tables:
    rows = [row for row in side.saved.rows if row["length"] not in side.left_out]
    return {
        where: table_of(part, [score_of(row) or 0.0 if row["answers"] else None for row in part]).mean(axis=1)
        for where, part in {"": rows, **parts_of(rows)}.items()
    }


def _change(base: _Side, side: _Side) -> dict[str, Any]:
    """Paired if they share at least half of the shorter one's trials. The change is then that on those trials."""
    places, trials = {trial: place for place, trial in enumerate(base.saved.trials())}, side.saved.trials()
    shared = [(places[trial], place) for place, trial in enumerate(trials) if trial in places]
    is_paired = len(shared) >= min(fewer := min(len(places), len(trials)), max(fewer / 2, ENOUGH_UNITS))
    ours, theirs = np.transpose(shared) if is_paired else (slice(None), slice(None))
    was = {where: table[ours] for where, table in base.tables.items()}
    now, with_failures = (
        {k: t[theirs] for k, t in own.items()} for own in (side.tables, _with_failures_as_wrong(side))
    )
    before, after = was[""], now[""]
    pairing = Pairing(is_paired, base.sampling.of(ours), side.sampling.of(theirs))
    of_the_test, reason = differences_of_the_test(base.saved, side.saved), _undecidable(base, side, before, after)
    change: dict[str, Any] = {
        "paired": is_paired,
        "trials": len(after),
        "differs": [*of_the_test, *differences_of_the_pipeline(base.saved, side.saved)],
        "unchecked": _unchecked(base, side, of_the_test, reason),
        "falls": [],
        "rises": [],
        "falls_with_failures": [],
    }
    if base.changed is not None and side.changed is not None and _has_enough(base.changed[ours], side.changed[theirs]):
        change.update(bounded("changed", _by_slot(base.changed[ours], side.changed[theirs], pairing)[0]))
    if reason:
        return {**change, "verdict": "undecidable", "reason": reason}
    falls, rises = falls_between(was, now, pairing), falls_between(now, was, pairing.swapped())
    verdict = "mixed" if falls and rises else "worse" if falls else "better" if rises else "no difference"
    change.update(falls=falls, rises=rises, falls_with_failures=falls_between(was, with_failures, pairing))
    is_judged = change["unchecked"] or rises or falls or change["falls_with_failures"]
    if not is_judged and is_another_model(base.saved, side.saved):
        change["differs"].append("model")
        change["unchecked"] = _SWAPPED
    return {**change, **_sizes(before, after, pairing), "verdict": verdict}


def _sizes(before: Floats, after: Floats, pairing: Pairing) -> dict[str, Any]:
    if pairing.is_paired:
        filled = paired.filled(before, after, pairing.joint)
        figures = [change(*filled) for change in (paired.overall_change, paired.worst_change, paired.gap_change)]
    else:
        own: list[Fields] = [accuracy_figures(before, pairing.before), accuracy_figures(after, pairing.after)]
        figures = [unpaired.change(*(np.array([o[n], *o[f"{n}_interval"]]) for o in own)) for n in _FIGURES]
    sizes = {k: v for name, figure in zip(_FIGURES, figures, strict=True) for k, v in bounded(name, figure).items()}
    if before.shape[1] == after.shape[1]:
        sizes.update(bounded("accuracy", _by_slot(before, after, pairing)))
    return sizes


def falls_between(before: Tables, after: Tables, pairing: Pairing) -> list[str]:
    """Where the accuracy is lower than chance explains. The means share half of the level, and the slots the rest."""
    means, cells = {}, {}
    for where in before if before.keys() == after.keys() else [""]:
        was, now = before[where], after[where]
        means[where or "overall"] = was, now
        for slot in range(was.shape[1] if was.shape[1] == now.shape[1] else 0):
            cells[f"in slot {slot + 1} of {was.shape[1]} {where}".strip()] = was[:, [slot]], now[:, [slot]]
    return [
        where
        for tests in (means, cells)
        for where, (was, now) in tests.items()
        if _falls(was, now, pairing, SIGNIFICANCE / 2 / len(tests))
    ]


def _falls(before: Floats, after: Floats, pairing: Pairing, level: float) -> bool:
    """Whether the mean does. Neither test can be undone by lowering a score of `after`."""
    if pairing.is_paired and before.shape == after.shape:
        return signs.has_fallen(np.nan_to_num(after - before).mean(axis=1), replace(pairing.joint, level=level))
    means = [slots.slot_means(scores.T)[:, None] for scores in (before, after)]
    inflation = pairing.before.inflation(means[0])  # that of `after` would depend on its scores
    was, now = (np.append(slots.slot_means(own), slots.wilson(own, Sampling(2 * level), inflation)) for own in means)
    return bool(unpaired.change(was, now)[2] < 0)


def _by_slot(before: Floats, after: Floats, pairing: Pairing) -> Floats:
    """`[slots, 3]`. The bounds hold for all slots at once, so that a fall in any one can be trusted."""
    count = before.shape[1]
    if pairing.is_paired:
        was, now, sampling = paired.filled(before, after, pairing.joint.shared_by(count))
        return np.array([paired.overall_change(was[:, [slot]], now[:, [slot]], sampling) for slot in range(count)])
    sides = ((before, pairing.before.shared_by(count)), (after, pairing.after.shared_by(count)))
    return unpaired.change(*(np.column_stack([slots.slot_means(s), slots.wilson(s, own)]) for s, own in sides))


def _has_enough(*tables: Floats) -> bool:
    return all(np.isfinite(scores).sum(axis=0).min() >= ENOUGH_UNITS for scores in tables)


def _undecidable(base: _Side, side: _Side, before: Floats, after: Floats) -> str | None:
    if not all(any(row["answers"] for row in one.saved.rows) for one in (base, side)):
        return "without labels there is no accuracy"
    if base.left_out != side.left_out or any(not one.left_out and is_unscored(one.saved.rows) for one in (base, side)):
        return _UNSCORED
    return None if _has_enough(before, after) else f"an interval needs {ENOUGH_UNITS} scored trials in each slot"


def _unchecked(base: _Side, side: _Side, differences: list[str], reason: str | None) -> str | None:
    """Why a gate cannot pass, whatever the figures are."""
    if differences:
        return f"they differ in their {' and '.join(differences)}"
    for one in (base, side):
        if where := [where for where, part in parts_of(one.saved.rows).items() if is_unscored(part)]:
            return f"{_UNSCORED} {where[0]}".strip()
    return reason


def _warnings(first: str, base: _Side, label: str, side: _Side, change: Mapping[str, Any]) -> list[str]:
    warnings = []
    if names := " and ".join(change["differs"]):
        warnings.append(f"{label} and {first} differ in their {names}, which alone can change the figures.")
    if change["paired"] and change["trials"] < max(len(base.tables[""]), len(side.tables[""])):
        warnings.append(
            f"The changes of {label} are those on the {change['trials']:,} trials that it shares with {first}."
        )
    return warnings
