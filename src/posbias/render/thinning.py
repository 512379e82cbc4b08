"""Drawing long curves with few points, and with all their peaks."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_MOST_POINTS = 2048


def kept_points(y: NDArray[np.float64]) -> NDArray[np.intp]:
    """The indices worth drawing: all of a short curve; of a long one, its ends and each stretch's extremes."""
    if len(y) <= _MOST_POINTS:
        return np.arange(len(y))
    y = np.nan_to_num(y)
    borders = np.linspace(0, len(y), _MOST_POINTS // 4, dtype=np.intp)
    extremes = [start + pick(y[start:stop]) for start, stop in pairwise(borders) for pick in (np.argmin, np.argmax)]
    return np.unique([*range(32), *extremes, *range(len(y) - 32, len(y))])


def column_peaks(y: NDArray[np.float64], columns: int) -> NDArray[np.float64]:
    """The largest value in each of up to `columns` equal stretches."""
    return np.maximum.reduceat(y, np.unique(np.arange(columns) * len(y) // columns))
