"""Looking at the trials at sizes that double, and sharing the chance of an error among the looks."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from posbias.stats.sampling import SIGNIFICANCE

EARLY_LOOKS = (24, 48, 96, 192, 384, 768)
FIRST_LOOK, MOST_TRIALS = EARLY_LOOKS[0], 1000
EARLY_LEVEL = SIGNIFICANCE / 2 / len(EARLY_LOOKS)
"""The early looks share half of the chance. The last look gets the other half, and the shares of those not taken."""

Stop: TypeAlias = Literal["clear", "rows", "budget", "limit", "trials", "saved", "unscored"]


class Look(NamedTuple):
    trials: int
    level: float
    stopped: Stop


def last_look(
    grow: Callable[[int], int],
    is_clear: Callable[[int, float], bool],
    *,
    most: int,
    end: Stop,
    least: int = 0,
) -> Look:
    """Give the look at which to stop. It has at `least` so many trials, and `end` says why there are `most` at most.

    `grow` is to bring the trials to a number, and gives how far the budget let it. `is_clear` sees their number and the
    level of the look. If the `end` is the user's number of trials, there is just one look.
    """
    early = () if end == "trials" else EARLY_LOOKS
    for size in [*(size for size in early if least <= size < most), most]:
        if (count := grow(size)) < size or size == most:
            break
        if is_clear(size, EARLY_LEVEL):
            return Look(size, EARLY_LEVEL, "clear")
    level = SIGNIFICANCE - EARLY_LEVEL * sum(size < count for size in early)
    return Look(count, level, end if count == most else "budget")
