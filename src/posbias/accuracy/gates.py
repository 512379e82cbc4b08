"""Whether a result stays within the bounds that a build sets. What cannot be shown to do so fails."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posbias.accuracy.figures import share
from posbias.accuracy.picks import changes, steadiness
from posbias.accuracy.scores import LOST, MOST_LOST, UNANSWERED, is_unscored, parts_of, score_of, table_of
from posbias.errors import InputError
from posbias.schema import Row
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.values import check_number

_ROUNDING, _NEARLY_NONE = 1e-9, 0.05


@dataclass(frozen=True)
class Gate:
    """These are the bounds of `retrieve`."""

    under: float | None
    gap: float | None
    changed: float | None

    @classmethod
    def of(cls, under: object, gap: object, changed: object, *, has_picks: bool) -> Self:
        if changed is not None and not has_picks:
            raise InputError("--fail-changed is for the tasks choice and judge. Use --fail-gap, or change the task.")
        given = {"--fail-under": under, "--fail-gap": gap, "--fail-changed": changed}
        return cls(*(None if value is None else check_number(flag, value, 0, 1) for flag, value in given.items()))

    @property
    def is_on(self) -> bool:
        return self._bounds_accuracy or self.changed is not None

    @property
    def _bounds_accuracy(self) -> bool:
        return (self.under, self.gap) != (None, None)

    def check(self, prompts: Sequence[Row]) -> None:
        """Refuse a bound that the replies to these prompts could not be held to."""
        if self._bounds_accuracy and not any(prompt["answers"] for prompt in prompts):
            raise InputError(
                "--fail-under and --fail-gap bound the accuracy, and the rows have no labels. Add some, or use "
                "--fail-changed."
            )

    def is_open(self, rows: Sequence[Row], level: float) -> bool:
        """Say whether further trials could well take the share of changed verdicts to the other side of its bound."""
        if self.changed is None:
            return False
        low, high = share(1 - steadiness(rows), level)[1]
        return not ((low or 0) > self.changed or (high or 1) <= self.changed)

    def misses(self, rows: Sequence[Row], *, wanted: int, skipped_share: float) -> list[str]:
        """Give a sentence for each bound that is missed. Each length and distance must pass by itself."""
        labelled = [row for row in rows if row["answers"]] if self._bounds_accuracy else rows
        trials, needed = len({row["digest"] for row in labelled}), max(ENOUGH_UNITS, wanted // 4)
        if trials < needed:
            return [
                f"The bounds cannot be checked on {trials:,} different {'labelled ' if self._bounds_accuracy else ''}"
                f"trial(s), since that takes {needed:,}. Add usable rows"
                f"{', or raise --trials' if wanted < ENOUGH_UNITS else ''}."
            ]
        if skipped_share > MOST_LOST:
            return [
                f"The bounds cannot be checked, since {skipped_share:.0%} of the rows were skipped, and the "
                "rest need not be typical. Mend those rows, or remove them."
            ]
        parts = parts_of(labelled).items() if self._bounds_accuracy else ()
        misses = [miss for where, part in parts for miss in _misses(part, where, self.under, self.gap)]
        return misses if self.changed is None else [*misses, *_misses_of_order(rows, self.changed)]


def _misses_of_order(rows: Sequence[Row], bound: float) -> Iterator[str]:
    """A question without a verdict in some order counts as changed, so that no reply can pass by being unreadable."""
    changed, missing = 1 - steadiness(rows).mean(), int(np.isnan(changes(rows)).sum())
    if any(row["outcome"] == "prompt_cut" for row in rows):
        yield "The share that changes cannot be checked, since the server cut the prompts short."
    elif changed > bound + _ROUNDING:
        counting = (
            f" That counts {missing:,} question(s) without a verdict in some order as changed." if missing else ""
        )
        yield f"The share that changes with the order is {changed:.3g}, above --fail-changed {bound:g}.{counting}"
    elif np.mean([row["pick"] is not None for row in rows]) <= _NEARLY_NONE:
        yield "The share that changes cannot be checked, since the model hardly ever picks an option."


def _misses(rows: Sequence[Row], where: str, under: float | None, gap: float | None) -> Iterator[str]:
    where = f" {where}" if where else ""
    if is_unscored(rows):
        is_cut = any(row["outcome"] == "prompt_cut" for row in rows)
        cause = "the server cut the prompts short" if is_cut else "too many requests failed or were filtered"
        yield f"Too few replies could be scored{where} to check the bounds: {cause}."
        return
    lowest = table_of(rows, [score_of(row) or 0.0 for row in rows]).mean(axis=(0, 1))
    if under is not None and lowest.min() < under - _ROUNDING:
        lost = sum(row["outcome"] in LOST for row in rows)
        counting = f" That counts {lost:,} failed request(s) as wrong." if lost else ""
        yield f"The worst slot{where} has an accuracy of {lowest.min():.3g}, below --fail-under {under:g}.{counting}"
    if gap is None:
        return
    # A missing answer in the best slot must not narrow the gap, so there it counts as right.
    missing = table_of(rows, [row["outcome"] in (*LOST, *UNANSWERED) for row in rows]).mean(axis=(0, 1))
    widest = ((lowest + missing)[:, None] - lowest)[~np.eye(len(lowest), dtype=bool)].max()
    if widest > gap + _ROUNDING:
        size = f"can be {widest:.3g} for all that the missing answers show" if missing.any() else f"is {widest:.3g}"
        yield f"The gap between the slots{where} {size}, above --fail-gap {gap:g}."
    elif lowest.mean() <= _NEARLY_NONE:
        yield f"The gap{where} cannot be checked, since the model fails in every slot."


def comparison_misses(summary: Mapping[str, Any]) -> list[str]:
    first, misses = next(iter(summary["accuracies"])), []
    worse = "has less agreement" if summary.get("measure") == "agreement" else "is less accurate"
    for label, change in summary["changes"].items():
        if change["unchecked"]:
            misses.append(f"{label} cannot be checked against {first}: {change['unchecked']}.")
        elif change["falls"]:
            misses.append(f"{label} {worse} than {first} {' and '.join(change['falls'])}.")
        elif falls := change["falls_with_failures"]:
            misses.append(f"With its failed requests as wrong, {label} {worse} than {first} {' and '.join(falls)}.")
    return misses
