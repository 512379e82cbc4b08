"""How the picks of a multiple-choice or judging task depend on the order of the options."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.stats import slots
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.storage.rows import Row


def changes(options: Floats) -> Floats:
    """`[trials]`: 1 where the picked option differs between orders, and NaN where a pick is missing."""
    return np.asarray(np.sign(np.ptp(options, axis=1)))


def options_picked(rows: Sequence[Row], picks: Sequence[int | None]) -> Floats:
    """`[trials, orders]`: which of the data's options each pick was."""
    options = [None if pick is None else row["order"][pick] for row, pick in zip(rows, picks, strict=True)]
    return np.array(options, dtype=np.float64).reshape(-1, len(rows[0]["labels"]))


def share(name: str, values: Floats) -> dict[str, Any]:
    """The mean of `[trials]` values from 0 to 1, which are NaN where unknown, with its interval."""
    known = values[np.isfinite(values), None]
    interval = slots.wilson(known)[0] if len(known) >= ENOUGH_UNITS else [np.nan, np.nan]
    return {name: known.mean() if len(known) else np.nan, f"{name}_interval": interval}


def pick_figures(rows: Sequence[Row], picks: Sequence[int | None], seed: int) -> dict[str, Any]:
    """The share of questions whose answer `changed`, among those `compared`, and the share of `picks` by letter.

    Only questions with a pick in every order count. In those, an answer that never changes takes each letter once.
    """
    count = len(rows[0]["labels"])
    changed, letters = changes(options_picked(rows, picks)), np.array(picks, dtype=np.float64).reshape(-1, count)
    shares = (letters[np.isfinite(changed), :, None] == np.arange(count)).mean(axis=1)
    by_letter = [share("picks", column) for column in shares.T]
    if len(shares) >= ENOUGH_UNITS:  # a trial's share is no coin toss, and varies less
        for entry, column in zip(by_letter, shares.T, strict=True):
            entry["picks_interval"] = slots.overall_interval(column[:, None])
    return {
        **share("changed", changed),
        "compared": len(shares),
        **{name: [entry[name] for entry in by_letter] for name in ("picks", "picks_interval")},
        "first_picks": by_letter[0]["picks"],
        "picks_p_value": slots.p_value(shares, seed),
    }
