"""A paired test of a fall, which lowering any score can only make more significant.

A test by the standard error lacks that property: one very bad trial can widen the interval enough to hide the rest.
"""

import numpy as np

from posbias.stats.distances import Floats
from posbias.stats.sampling import Sampling

_STEPS = 120
"""Differences are rounded away from zero to multiples of one part in this many."""


def has_fallen(differences: Floats, sampling: Sampling) -> bool:
    """The trials must show it, and so must their whole groups unless not a single trial has risen.

    A few signs cannot reach a low level. So a fall in every single trial counts, and one in all groups but two.
    """
    if fall_p_value(differences) > 1.001 * max(sampling.level, 0.5 ** (len(differences) + 1)):
        return False
    if sampling.groups is None or differences.max() <= 0:
        return True
    _, group, sizes = np.unique(sampling.groups, return_inverse=True, return_counts=True)
    by_group = np.bincount(group, differences) / sizes.max()
    return fall_p_value(by_group) <= 1.001 * max(sampling.level, 0.5 ** (len(sizes) - 1))


def fall_p_value(differences: Floats) -> float:
    """How often differences from -1 to 1 would sum to this little, if each had its sign by the toss of a coin.

    The very sum that was seen counts half, which makes up for the coarse steps of a few trials (Lancaster's mid-p).
    """
    sizes = np.ceil(np.abs(differences) * _STEPS - 1e-6).astype(np.int64)
    if not sizes.any():
        return 0.5
    sizes //= np.gcd.reduce(sizes)
    # The sum is at most this low exactly if the sizes that turn out negative add up to at least those that are.
    total, fallen = int(sizes.sum()), int(sizes[differences < 0].sum())
    angles = -2j * np.pi * np.fft.rfftfreq(total + 1)
    transform = np.ones_like(angles)
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        transform *= ((1 + np.exp(angles * size)) / 2) ** count
    chances = np.fft.irfft(transform, total + 1)
    return float(np.clip(chances[fallen:].sum() - chances[fallen] / 2, 0, 1))
