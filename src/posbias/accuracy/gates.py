"""Whether a result stays within the bounds that a build sets. What cannot be shown to do so fails."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from posbias.accuracy.scores import LOST, MOST_LOST, UNANSWERED, is_unscored, parts_of, score_of, table_of
from posbias.schema import Row
from posbias.stats.bootstrap import ENOUGH_UNITS

_ROUNDING, _NEARLY_NONE = 1e-9, 0.05


def retrieval_misses(
    rows: Sequence[Row], under: float | None, gap: float | None, *, wanted: int, skipped_share: float
) -> list[str]:
    """A sentence for each bound that is missed. Each length and distance must pass by itself."""
    labelled = [row for row in rows if row["answers"]]
    trials, needed = len({row["digest"] for row in labelled}), max(ENOUGH_UNITS, wanted // 4)
    if trials < needed:
        return [
            f"The bounds cannot be checked on {trials:,} different labelled trial(s), since that takes {needed:,}. Add "
            f"usable rows{', or raise --trials' if wanted < ENOUGH_UNITS else ''}."
        ]
    if skipped_share > MOST_LOST:
        return [
            f"The bounds cannot be checked, since {skipped_share:.0%} of the rows were skipped, and the "
            "rest need not be typical. Mend those rows, or remove them."
        ]
    return [miss for where, part in parts_of(labelled).items() for miss in _misses(part, where, under, gap)]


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
    for label, change in summary["changes"].items():
        if change["unchecked"]:
            misses.append(f"{label} cannot be checked against {first}: {change['unchecked']}.")
        elif change["falls"]:
            misses.append(f"{label} is less accurate than {first} {' and '.join(change['falls'])}.")
        elif falls := change["falls_with_failures"]:
            misses.append(
                f"With its failed requests as wrong, {label} is less accurate than {first} {' and '.join(falls)}."
            )
    return misses
