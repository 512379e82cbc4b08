"""The search for the strongest remedy that keeps the loss on held-out text within a bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

MOST_TRIES = 4
DIVERGED = 1e9
"""This stands for the change of a loss that is not finite, which a result could not hold."""
_NEAR, _AIM, _LARGEST_FACTOR = 2 / 3, 0.85, 10
"""The first two are shares of the bound. A try that has used up `_NEAR` of it ends the search."""
_EXPONENT = 1.4
"""Near a bound of a few percent, the harm grows about as this power of the strength."""


class Try(TypedDict):
    strength: float
    loss_change: float


@dataclass(frozen=True)
class Search:
    first: float
    most: float
    bound: float

    def best(self, tried: Sequence[Try]) -> Try | None:
        within = (one for one in tried if one["loss_change"] <= self.bound)
        return max(within, key=lambda one: one["strength"], default=None)

    def next(self, tried: Sequence[Try]) -> float | None:
        """Give the strength to try next, if any. It is stronger than the best so far."""
        if not tried:
            return self.first
        best = self.best(tried)
        is_done = best and (best["loss_change"] >= _NEAR * self.bound or best["strength"] >= self.most)
        if is_done or len(tried) >= MOST_TRIES:
            return None
        over = [one for one in tried if one["loss_change"] > self.bound]
        weakest = min(over, key=lambda one: one["strength"], default=None)
        if best is None or weakest is None:
            # Far over the bound the harm levels off, so a second step down is a long one.
            factor = 1 / _LARGEST_FACTOR if len(over) > 1 else self._factor(tried[-1])
            return min(_rounded(tried[-1]["strength"] * factor), self.most)
        share = (_AIM * self.bound - best["loss_change"]) / (weakest["loss_change"] - best["loss_change"])
        return _rounded(best["strength"] * (weakest["strength"] / best["strength"]) ** min(max(share, 0.25), 0.75))

    def _factor(self, last: Try) -> float:
        factor = (_AIM * self.bound / max(last["loss_change"], 1e-9)) ** (1 / _EXPONENT)
        return float(min(max(factor, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR))


def _rounded(strength: float) -> float:
    return float(f"{strength:.3g}")
