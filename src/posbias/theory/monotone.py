"""How far kernels are from monotone: for rows `i < i′`, no prefix sum of `i′` should exceed that of `i`."""

import numpy as np

from posbias.compiling import compiled
from posbias.stats.distances import Floats

THRESHOLD = 1e-6


def violations(kernel: Floats) -> tuple[int, int, float, float]:
    """For a causal kernel: the number of comparisons, and the count, sum and maximum of the violations.

    A prefix that holds all of row `i` has the sum 1 and cannot be exceeded, so it is not counted.
    """
    length = len(kernel)
    count, total, largest = _scan(np.ascontiguousarray(np.cumsum(kernel, axis=1).T))
    return length * (length - 1) * (length - 2) // 6, count, total, largest


@compiled(fastmath=True)
def _scan(prefixes: Floats) -> tuple[int, float, float]:
    count, total, largest = 0, 0.0, 0.0
    for k in range(len(prefixes)):
        for i in range(k + 1, len(prefixes)):
            for later in prefixes[k, i + 1 :]:
                excess = later - prefixes[k, i]
                if excess > THRESHOLD:
                    count, total, largest = count + 1, total + excess, max(largest, excess)
    return count, total, largest
