"""How the picks of a multiple-choice or judging task depend on the order of the options."""

from collections.abc import Sequence
from statistics import multimode

import numpy as np

from posbias.accuracy.figures import share
from posbias.accuracy.schema import Picks
from posbias.accuracy.scores import table_of
from posbias.schema import Interval, Row
from posbias.stats import slots
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.stats.sampling import Sampling

_TIE = -1


def verdict_in(row: Row) -> int | None:
    """Give the place in the data of the option that a scored row picks. A tie has a number of its own."""
    if row["pick"] is None:
        return _TIE if row.get("tie") else None
    return int(row["order"][row["pick"]])


def changes(rows: Sequence[Row]) -> Floats:
    """Give `[trials]`: 1 where the verdict differs between orders, and NaN where one has none."""
    return np.asarray(np.sign(np.ptp(table_of(rows, map(verdict_in, rows))[:, 0], axis=1)))


def steadiness(rows: Sequence[Row]) -> Floats:
    """Give `[trials]`: 1 where every order has a verdict, and the same one. A pick that was drawn by lot is none."""
    by_lot = table_of(rows, [bool(row.get("tie")) and row["pick"] is not None for row in rows])[:, 0].any(axis=1)
    return np.asarray((changes(rows) == 0) & ~by_lot, dtype=np.float64)


def agrees_with_vote(row: Row, voters: Sequence[Row]) -> bool:
    """Say whether no verdict is more common among the `voters` than the row's. If several are level, a tie agrees."""
    most = multimode(verdict for verdict in map(verdict_in, voters) if verdict is not None)
    return verdict_in(row) in most or (verdict_in(row) == _TIE and len(most) > 1)


def pick_figures(rows: Sequence[Row], seed: int, level: float) -> Picks:
    """Only questions with a verdict in every order count. There, a pick that never changes takes each letter once."""
    changed, letters = changes(rows), table_of(rows, [row["pick"] for row in rows])[:, 0]
    shares = (letters[np.isfinite(changed), :, None] == np.arange(letters.shape[1])).mean(axis=1)
    picks = [share(column, level)[0] for column in shares.T]
    intervals: list[Interval] = [[np.nan, np.nan] for _ in picks]
    if len(shares) >= ENOUGH_UNITS:  # a trial's share is no coin toss, and varies less
        intervals = [list(slots.overall_interval(column[:, None], Sampling(level))) for column in shares.T]
    changing, changing_interval = share(changed, level)
    tied = table_of(rows, [row.get("tie", False) for row in rows])[np.isfinite(changed), 0]
    return {
        "ties": tied.mean() if len(tied) else np.nan,
        "changed": changing,
        "changed_interval": changing_interval,
        "compared": len(shares),
        "picks": list(picks),
        "picks_interval": intervals,
        "first_picks": picks[0],
        "picks_p_value": slots.p_value(shares, seed),
    }
