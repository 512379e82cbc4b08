"""Intervals that hold for many estimates at once, from the largest studentised error of each resample."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from posbias.stats.bootstrap import Bootstrap
from posbias.stats.distances import Floats

_LEVEL, _POWER = 0.95, 0.8


class Margins(NamedTuple):
    half_widths: Floats
    """With a chance of 95%, no estimate is further than this from its true value."""
    growth: float
    """So many times the data would show the clearest estimate, if it is true."""


def margins(estimates: Floats, influences: Floats, bootstrap: Bootstrap) -> Margins:
    """`influences` is `[prompts, estimates]`. To first order, its mean over the prompts is each estimate's error.

    A few prompts can dominate such a mean, so each resample is judged by a standard error of its own.
    """
    means, errors = bootstrap.mean_and_error(influences - influences.mean(axis=0))
    varies = errors[0] > 0
    if not varies.any():
        return Margins(errors[0], math.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        largest = np.nan_to_num(np.abs(means[1:, varies]) / errors[1:, varies]).max(axis=1)
    clearest = (np.abs(estimates[varies]) / errors[0, varies]).max()
    needed = ndtri(1 - (1 - _LEVEL) / 2 / varies.sum()) + ndtri(_POWER)
    growth = (needed / clearest) ** 2 if clearest else math.inf
    return Margins(np.quantile(largest, _LEVEL, method="higher") * errors[0], growth)
