"""Attention kernels that depend on position alone, applied to a vector without forming the matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posbias.errors import InputError
from posbias.stats.distances import Floats
from posbias.theory.convolution import correlate
from posbias.theory.recurrences import causal_average, causal_product, decayed_sums

# Past this score a head attends to one token to within 1e-130, and quotients of its weights stay finite.
_LARGEST_SCORE = 300.0
_DENSE_CHUNK = 128

_Ahead = Callable[[Floats], Floats]
"""For each j, one head's weighted sum of the values after j."""


class PositionalKernel(ABC):
    """The weighted mean over heads of `softmax_j(diagonal·δ_ij − slope·|i − j| + …)`."""

    def __init__(
        self, slopes: ArrayLike, diagonal: ArrayLike, weights: ArrayLike, window: int | None, causal: bool
    ) -> None:
        heads = np.array(np.broadcast_arrays(slopes, diagonal, weights), dtype=np.float64).reshape(3, -1)
        (self._slopes, self._diagonal), which = np.unique(heads[:2], axis=1, return_inverse=True)
        self._weights = np.bincount(which.ravel(), heads[2]) / heads[2].sum()
        self._window, self._causal = window, causal

    @abstractmethod
    def _heads(self, reach: int) -> Iterator[tuple[float, _Ahead, Floats]]:
        """For each head: its weight of a token itself, its sum ahead, and its total on 0 to `reach` neighbours."""

    def product(self, vector: Floats) -> Floats:
        """`vector @ A`, for a non-negative vector."""
        product = np.zeros(len(vector))
        for weight, own, ahead, totals in self._rows(len(vector)):
            share = vector / totals
            product += weight * (own * share + ahead(share) + (0 if self._causal else _behind(ahead, share)))
        return product

    def average(self, values: Floats) -> Floats:
        """`A @ values`, for non-negative values."""
        average = np.zeros(len(values))
        for weight, own, ahead, totals in self._rows(len(values)):
            average += (
                weight * (own * values + _behind(ahead, values) + (0 if self._causal else ahead(values))) / totals
            )
        return average

    def _reach(self, length: int) -> int:
        return min(self._window or length, length) - 1

    def _rows(self, length: int) -> Iterator[tuple[float, float, _Ahead, Floats]]:
        reach = self._reach(length)
        earlier = np.minimum(np.arange(length), reach)
        for weight, (own, ahead, running) in zip(self._weights, self._heads(reach), strict=True):
            yield weight, own, ahead, own + running[earlier] + (0 if self._causal else running[earlier[::-1]])


def _behind(ahead: _Ahead, values: Floats) -> Floats:
    return ahead(values[::-1].copy())[::-1]


class Alibi(PositionalKernel):
    """Slopes and diagonal scores only, in linear time. By default, the uniform causal mean."""

    def __init__(
        self,
        slopes: ArrayLike = 0.0,
        diagonal: ArrayLike = 0.0,
        weights: ArrayLike = 1.0,
        *,
        window: int | None = None,
        causal: bool = True,
    ) -> None:
        super().__init__(slopes, diagonal, weights, window, causal)
        # Weights are relative to the nearest neighbour's.
        self._own = np.exp(np.clip(self._slopes + self._diagonal, -_LARGEST_SCORE, _LARGEST_SCORE))

    def _heads(self, reach: int) -> Iterator[tuple[float, _Ahead, Floats]]:
        for slope, own in zip(self._slopes, self._own, strict=True):
            running = np.concatenate([[0], np.cumsum(np.exp(-slope * np.arange(reach)))])
            yield own, partial(decayed_sums, decay=np.exp(-slope), reach=reach), running

    def product(self, vector: Floats) -> Floats:
        return self._fused(causal_product, vector) if self._is_plain(vector) else super().product(vector)

    def average(self, values: Floats) -> Floats:
        return self._fused(causal_average, values) if self._is_plain(values) else super().average(values)

    def _is_plain(self, vector: Floats) -> bool:
        return self._causal and self._reach(len(vector)) == len(vector) - 1

    def _fused(self, loop: Callable[..., Floats], vector: Floats) -> Floats:
        return loop(np.ascontiguousarray(vector, dtype=np.float64), self._slopes.copy(), self._own, self._weights)


class ByDistance(PositionalKernel):
    """Adds `scores[|i − j|]` in every head. Tokens further apart than there are scores do not see each other."""

    def __init__(
        self,
        scores: Floats,
        slopes: ArrayLike = 0.0,
        diagonal: ArrayLike = 0.0,
        weights: ArrayLike = 1.0,
        *,
        window: int | None = None,
        causal: bool = True,
    ) -> None:
        super().__init__(slopes, diagonal, weights, min(window or len(scores), len(scores)), causal)
        self._scores = scores

    def _heads(self, reach: int) -> Iterator[tuple[float, _Ahead, Floats]]:
        for slope, diagonal in zip(self._slopes, self._diagonal, strict=True):
            scores = self._scores[1 : reach + 1] - slope * np.arange(1, reach + 1)
            top = scores.max() if reach else 0.0
            if reach and scores[0] < top - _LARGEST_SCORE / 2:
                raise InputError(
                    f"The distance scores rise by over {_LARGEST_SCORE / 2:g} after distance 1. Scale them down."
                )
            weights = np.concatenate([[0], np.exp(scores - top)])
            own = np.exp(np.clip(self._scores[0] + diagonal - top, -_LARGEST_SCORE, _LARGEST_SCORE))
            yield own, partial(correlate, weights=weights), np.cumsum(weights)


class Chunked:
    """A causal kernel that starts anew every `size` tokens, counting from the first."""

    def __init__(self, inner: PositionalKernel, size: int) -> None:
        self._inner, self._size = inner, size
        # Short chunks are many, and one product with a chunk's matrix serves them all.
        self._matrix = np.array([inner.product(row) for row in np.eye(size)]) if size <= _DENSE_CHUNK else None

    def product(self, vector: Floats) -> Floats:
        if self._matrix is None:
            return self._each(self._inner.product, vector)
        return self._all(self._matrix, vector)

    def average(self, values: Floats) -> Floats:
        if self._matrix is None:
            return self._each(self._inner.average, values)
        return self._all(self._matrix.T, values)

    def _each(self, apply: Callable[[Floats], Floats], vector: Floats) -> Floats:
        chunks = np.split(vector, range(self._size, len(vector), self._size))
        return np.concatenate([apply(chunk) if chunk.any() else chunk for chunk in chunks])

    def _all(self, matrix: Floats, vector: Floats) -> Floats:
        chunks = np.pad(vector, (0, -len(vector) % self._size)).reshape(-1, self._size)
        return np.asarray((chunks @ matrix).ravel()[: len(vector)])


def rope_scores(frequencies: Floats, length: int) -> Floats:
    """`mean_k cos(d·θ_k)` at each distance d: the score of a query and a key that are aligned before rotation."""
    distances = np.arange(length)
    return np.asarray(sum(np.cos(distances * theta) for theta in frequencies) / len(frequencies))
