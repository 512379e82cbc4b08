"""The interval of a difference between two figures from separate trials."""

import numpy as np

from posbias.stats.distances import Floats


def change(before: Floats, after: Floats) -> Floats:
    """Each is `[..., 3]`: an estimate and its bounds. Their reaches add as squares (Newcombe, 1998)."""
    (was, was_low, was_high), (now, now_low, now_high) = before.T, after.T
    down, up = np.hypot(now - now_low, was_high - was), np.hypot(now_high - now, was - was_low)
    return np.stack([now - was, now - was - down, now - was + up], axis=-1)
