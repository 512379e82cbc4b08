"""How the picks of a multiple-choice or judging task depend on the order of the options."""

from collections.abc import Sequence

import numpy as np

from posbias.accuracy.figures import share
from posbias.accuracy.schema import Picks
from posbias.accuracy.scores import table_of
from posbias.schema import Interval, Row
from posbias.stats import slots
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.distances import Floats
from posbias.stats.sampling import Sampling


def changes(rows: Sequence[Row]) -> Floats:
    """Give `[trials]`: 1 where the option that the rows `pick` differs between orders, and NaN where one has none."""
    options = table_of(rows, [None if row["pick"] is None else row["order"][row["pick"]] for row in rows])
    return np.asarray(np.sign(np.ptp(options[:, 0], axis=1)))


def pick_figures(rows: Sequence[Row], seed: int, level: float) -> Picks:
    """Only questions with a pick in every order count. There, an answer that never changes takes each letter once."""
    changed, letters = changes(rows), table_of(rows, [row["pick"] for row in rows])[:, 0]
    shares = (letters[np.isfinite(changed), :, None] == np.arange(letters.shape[1])).mean(axis=1)
    picks = [share(column, level)[0] for column in shares.T]
    intervals: list[Interval] = [[np.nan, np.nan] for _ in picks]
    if len(shares) >= ENOUGH_UNITS:  # a trial's share is no coin toss, and varies less
        intervals = [list(slots.overall_interval(column[:, None], Sampling(level))) for column in shares.T]
    changing, changing_interval = share(changed, level)
    return {
        "changed": changing,
        "changed_interval": changing_interval,
        "compared": len(shares),
        "picks": list(picks),
        "picks_interval": intervals,
        "first_picks": picks[0],
        "picks_p_value": slots.p_value(shares, seed),
    }
