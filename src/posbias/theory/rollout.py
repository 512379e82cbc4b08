"""The last row of `R_T ⋯ R_1`, where `R_t = (1 − λ_t) I + λ_t A_t`."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from posbias.stats.distances import Floats


class Matrix(Protocol):
    def product(self, vector: Floats) -> Floats:
        """`vector @ A`."""


def last_position(length: int) -> Floats:
    vector = np.zeros(length)
    vector[-1] = 1
    return vector


def through_layer(vector: Floats, kernel: Matrix, mixing: float) -> Floats:
    return (1 - mixing) * vector + mixing * kernel.product(vector)


def rollout(kernels: Sequence[Matrix], mixing: Sequence[float] | Floats, length: int) -> Floats:
    """The profile of layers given first to last. The vector passes them last to first."""
    vector = last_position(length)
    for kernel, share in zip(kernels[::-1], mixing[::-1], strict=True):
        vector = through_layer(vector, kernel, share)
    return vector
