"""Compiled loops for a vector times an ALiBi kernel, in time linear in the length.

They only ever add non-negative terms, so a tail of 1e-200 is as accurate as a peak.
"""

import numpy as np

from posbias.compiling import compiled
from posbias.stats.distances import Floats

_BLOCK = 256
_NEGLIGIBLE = 1e-300  # subnormal numbers are slow, and a decaying one never reaches zero


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def causal_product(vector: Floats, slopes: Floats, own: Floats, weights: Floats) -> Floats:
    """All heads at once. `own` is each head's weight of a token itself, relative to the token before it."""
    length, heads = len(vector), len(slopes)
    decay = np.exp(-slopes)
    product = np.empty(length)
    carried = np.zeros(heads)  # what later rows send to this column
    earlier = np.empty((_BLOCK, heads))  # each row's total weight on earlier tokens
    for start in range((length - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
        count = min(_BLOCK, length - start)
        for h in range(heads):
            earlier[0, h] = start if slopes[h] == 0 else np.expm1(-slopes[h] * start) / np.expm1(-slopes[h])
        for i in range(1, count):
            for h in range(heads):
                earlier[i, h] = 1 + decay[h] * earlier[i - 1, h]
        for i in range(count - 1, -1, -1):
            value, total = vector[start + i], 0.0
            for h in range(heads):
                share = value / (own[h] + earlier[i, h])
                total += weights[h] * (share * own[h] + carried[h])
                following = share + decay[h] * carried[h]
                carried[h] = following if following > _NEGLIGIBLE else 0.0
            product[start + i] = total
    return product


@compiled(nogil=True)
def decayed_sums(values: Floats, decay: float, reach: int) -> Floats:
    """For each j, the sum of `decay**d * values[j + 1 + d]` over `d < reach`.

    A window is the rest of one block of `reach` values plus the start of the next. Subtracting what leaves
    the window would be shorter, and would lose small sums that follow large ones.
    """
    length = len(values)
    sums = np.zeros(length)
    reach = min(reach, length)
    if reach == 0:
        return sums
    powers = decay ** np.arange(reach + 1.0)
    for start in range(1, length, reach):
        stop = min(start + reach, length)
        rest = 0.0
        for i in range(stop - 1, start - 1, -1):
            rest = values[i] + decay * rest
            rest = rest if rest > _NEGLIGIBLE else 0.0
            sums[i - 1] = rest
        beyond = 0.0
        for k in range(1, stop - start):
            if stop + k - 1 < length:
                beyond += powers[k - 1] * values[stop + k - 1]
            sums[start + k - 1] += powers[reach - k] * beyond
    return sums


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def causal_average(values: Floats, slopes: Floats, own: Floats, weights: Floats) -> Floats:
    """The kernel of `causal_product` times a column of values."""
    decay = np.exp(-slopes)
    averages, sums, earlier = np.empty(len(values)), np.zeros(len(slopes)), np.zeros(len(slopes))
    for i, value in enumerate(values):
        total = 0.0
        for h in range(len(slopes)):
            total += weights[h] * (own[h] * value + sums[h]) / (own[h] + earlier[h])
            sums[h], earlier[h] = value + decay[h] * sums[h], 1 + decay[h] * earlier[h]
        averages[i] = total
    return averages
