"""The mixing coefficient of a layer: how much of its output comes through attention."""

import numpy as np

from posbias.stats.distances import Floats

TOKEN_ENERGY = "token-energy"
"""The one rule that gives each position its own λ. The others take moments that are summed over positions."""
MIXING_RULES = ("norm-shapley", "relative-norm", TOKEN_ENERGY)


def variant_name(rule: str, drops_sink: bool) -> str:
    return f"{rule}, sink dropped" if drops_sink else rule


def at_length(total: Floats, first: Floats, tokens: Floats, length: int) -> Floats:
    """Carry a sum over so many `tokens` to another `length`. The `first` token's huge part is there only once."""
    return first + (total - first) * (length - 1) / np.maximum(tokens - 1, 1)


def mixing(moments: Floats, rule: str, scale: float | Floats = 1.0) -> Floats:
    """λ from `moments`, `[..., 3]`: ‖r‖², ‖a‖² and ⟨r, a⟩, with the branch `a` multiplied by `scale`."""
    stream_squared, branch_squared, inner = np.moveaxis(moments, -1, 0)
    stream, branch = np.sqrt(stream_squared), np.abs(scale) * np.sqrt(branch_squared)
    total = np.sqrt(np.maximum(stream_squared + branch**2 + 2 * scale * inner, 0))
    above, below = {
        "norm-shapley": (total + branch - stream, 2 * total),
        "relative-norm": (branch, stream + branch),
        TOKEN_ENERGY: (branch**2, stream_squared + branch**2),
    }[rule]
    return np.asarray(np.clip(np.divide(above, below, out=np.full_like(above, 0.5), where=below > 0), 0, 1))
