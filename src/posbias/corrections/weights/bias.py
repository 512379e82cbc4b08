"""Adding to the attention scores of the last layers what a rollout says that each position lacks.

The idea is from the repository of *A Structural Theory of Position Bias in Transformers* (arXiv 2602.16837).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import nn

from posbias.corrections.weights.base import Finder, Method, names_of
from posbias.models.tap.attention import Attention
from posbias.models.tap.edits import tap_on, working_route
from posbias.stats.distances import Floats, density, rebin

_BINS, _END_BINS, _FLOOR = 50, 5, 1e-4
_STRENGTHS = (0.1, 0.25, 0.5)


class Bias(Method):
    """`values` has the `bias` for each fiftieth of the keys that a query sees, and `options` the attention `modules`.

    It is relative to each query's own keys, so that a token gets the same scores with and without a cache.
    """

    @classmethod
    def find(cls, finder: Finder) -> Self:
        model, (rollout, layers) = finder.model, finder.rollout()
        lasts = dict.fromkeys(max(layers // share, 1) for share in (4, 2))
        return finder.best(cls.of(model, rollout, strength, last) for strength, last in product(_STRENGTHS, lasts))

    @classmethod
    def of(cls, model: nn.Module, rollout: Floats, strength: float, layers: int) -> Self:
        """`−strength · log(n · rollout)` in the last `layers`, and nothing on the first and the last tenth."""
        route, attending = working_route(model)
        names, bias = names_of(model), -strength * np.log(np.maximum(density(rebin(rollout, _BINS)), _FLOOR))
        bias[:_END_BINS] = bias[-_END_BINS:] = 0
        options = {"strength": float(strength), "route": route, "modules": [names[m] for m in attending[-layers:]]}
        return cls(options, {"bias": torch.tensor(bias, dtype=torch.float32)})

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        modules = set(map(model.get_submodule, self.options["modules"]))

        def edit(module: nn.Module, attention: Attention) -> Attention:
            return self._biased(attention) if module in modules else attention

        with tap_on(model, self.options["route"]) as tap, tap.editing(edit):
            yield

    def _biased(self, attention: Attention) -> Attention:
        allowed, bias = attention.allowed(), self.values["bias"].to(attention.key.device)
        rank = allowed.cumsum(dim=-1, dtype=torch.int32)  # padding and windows do not count
        bins = ((2 * rank - 1) * len(bias) // (2 * rank[..., -1:].clamp(min=1))).clamp(min=0)
        added = bias[bins].to(attention.query.dtype)
        if attention.mask is not None and attention.mask.is_floating_point():
            added = added + attention.mask
        return replace(attention, mask=torch.where(allowed, added, torch.finfo(added.dtype).min))


METHOD = Bias
