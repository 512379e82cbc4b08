"""Attention kernels that depend on position alone, applied to a vector without forming the matrix."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from posbias.stats.distances import Floats
from posbias.theory.convolution import correlate
from posbias.theory.recurrences import causal_product, decayed_sums

# Past this score a head attends to one token to within 1e-130, and quotients of its weights stay finite.
_LARGEST_SCORE = 300.0


class Kernel(Protocol):
    def product(self, vector: Floats) -> Floats:
        """`vector @ A` for the row-stochastic matrix `A`, and a non-negative vector."""


class Alibi:
    """The weighted mean over heads of `softmax_j(diagonal·δ_ij − slope·|i − j|)`. By default, uniform."""

    def __init__(
        self,
        slopes: ArrayLike = 0.0,
        diagonal: ArrayLike = 0.0,
        weights: ArrayLike = 1.0,
        *,
        window: int | None = None,
        causal: bool = True,
    ) -> None:
        heads = np.array(np.broadcast_arrays(slopes, diagonal, weights), dtype=np.float64).reshape(3, -1)
        distinct, which = np.unique(heads[:2], axis=1, return_inverse=True)
        self._weights = np.bincount(which.ravel(), heads[2]) / heads[2].sum()
        self._slopes = np.ascontiguousarray(distinct[0])
        self._own = np.exp(np.clip(distinct.sum(axis=0), -_LARGEST_SCORE, _LARGEST_SCORE))
        self._window, self._causal = window, causal

    def product(self, vector: Floats) -> Floats:
        vector = np.ascontiguousarray(vector, dtype=np.float64)
        reach = min(self._window or len(vector), len(vector)) - 1
        if self._causal and reach == len(vector) - 1:
            return np.asarray(causal_product(vector, self._slopes, self._own, self._weights))
        product = np.zeros(len(vector))
        for decay, own, weight in zip(np.exp(-self._slopes), self._own, self._weights, strict=True):
            ahead = decayed_sums(np.ones(len(vector)), decay, reach)
            share = vector / (own + ahead[::-1] + (0 if self._causal else ahead))
            product += weight * (share * own + decayed_sums(share, decay, reach))
            if not self._causal:
                product += weight * decayed_sums(share[::-1].copy(), decay, reach)[::-1]
        return product


@dataclass(frozen=True)
class Distance:
    """`softmax_j(scores[|i − j|])`. Tokens further apart than there are scores do not see each other."""

    scores: Floats
    causal: bool = True

    def product(self, vector: Floats) -> Floats:
        length = len(vector)
        scores = self.scores[:length]
        reach = np.minimum(np.arange(length), len(scores) - 1)
        weights = np.exp(scores - scores.max())
        totals = np.cumsum(weights)[reach]
        if self.causal:
            return correlate(vector / totals, weights)
        others = np.concatenate([[0], weights[1:]])
        share = vector / (totals + np.cumsum(others)[reach[::-1]])
        return correlate(share, weights) + correlate(share[::-1], others)[::-1]
