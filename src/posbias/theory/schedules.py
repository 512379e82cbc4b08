"""Mixing schedules, and what they imply at infinite depth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import zeta

from posbias.errors import InputError
from posbias.stats.distances import Floats

_TERMS = 100_000


@dataclass(frozen=True)
class Schedule:
    """`values` layer by layer, or else `first / (t + 1)**decay`. `name` is the option that it came from."""

    name: str
    first: float = 0.0
    decay: float = 0.0
    values: tuple[float, ...] = ()
    stretches: bool = False
    """Whether `values` also serve another depth, each layer taking the value at its own relative depth."""

    def of_depth(self, layers: int, warn: Callable[[str], None]) -> Floats:
        if self.stretches and len(self.values) != layers:
            warn(
                f"{self.name} was stretched from {len(self.values):,} to {layers:,} layers, which assumes that a "
                "layer's mixing depends only on its relative depth."
            )
            return np.interp(np.linspace(0, 1, layers), np.linspace(0, 1, len(self.values)), self.values)
        if len(self.values) not in (0, 1, layers):
            raise InputError(f"{self.name} has {len(self.values)} values for {layers} layers. Give one for each layer.")
        mixing = np.broadcast_to(self.values, layers) if self.values else self._formula(layers)
        if outside := int(((mixing < 0) | (mixing > 1)).sum()):
            warn(f"{self.name} is outside [0, 1] in {outside} layer(s), and was clipped.")
        return np.clip(mixing, 0, 1)

    def _formula(self, layers: int) -> Floats:
        return np.asarray(self.first * np.exp(np.minimum(-self.decay * np.log(np.arange(1, layers + 1)), 600)))

    def limit(self, own_share: float) -> dict[str, Any]:
        """For causal kernels in which the last token gives itself at least `own_share` and sees another."""
        if self.values:
            return {"outcome": "undetermined", "floor": None}
        if self.first > 0 and self.decay <= 1:
            return {"outcome": "collapse", "floor": None}
        mixing = np.clip(self._formula(_TERMS), 0, 1)
        # Beyond the terms taken, log(1 − x) ≥ −x / (1 − x) bounds the rest of the product from below.
        rest = (1 - own_share) * self.first * zeta(self.decay, _TERMS + 1) if self.first > 0 else 0.0
        kept = 1 - mixing + own_share * mixing
        with np.errstate(divide="ignore"):
            return {"outcome": "floor", "floor": float(np.exp(np.log(kept).sum() - rest / kept[-1]))}
