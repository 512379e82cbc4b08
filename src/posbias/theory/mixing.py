"""The mixing coefficient of a layer: how much of its output comes through attention."""

import numpy as np

from posbias.stats.distances import Floats

MIXING_RULES = ("norm-shapley", "relative-norm")


def mixing(moments: Floats, rule: str, scale: float | Floats = 1.0) -> Floats:
    """λ from `moments`, `[..., 3]`: ‖r‖², ‖a‖² and ⟨r, a⟩, with the branch `a` multiplied by `scale`."""
    stream_squared, branch_squared, inner = np.moveaxis(moments, -1, 0)
    stream, branch = np.sqrt(stream_squared), np.abs(scale) * np.sqrt(branch_squared)
    total = np.sqrt(np.maximum(stream_squared + branch**2 + 2 * scale * inner, 0))
    above, below = (branch, stream + branch) if rule == "relative-norm" else (total + branch - stream, 2 * total)
    return np.asarray(np.clip(np.divide(above, below, out=np.full_like(above, 0.5), where=below > 0), 0, 1))
