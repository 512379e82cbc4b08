"""Influence by depth: the norm of the gradient at each block's input, from a backward pass that is made anyway."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from torch import Tensor, nn

from posbias.models.dtypes import at_least_float32
from posbias.models.patching import on_input
from posbias.stats.distances import Floats, rebin

MOST_BINS = 256


class Depth:
    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        self._blocks = blocks
        self._norms: dict[int, Tensor] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Make the forward pass within this."""

        def keep(t: int, gradient: Tensor) -> None:
            self._norms[t] = at_least_float32(gradient).flatten(2).norm(dim=-1)

        def watch(t: int, stream: Tensor) -> None:
            stream.register_hook(partial(keep, t))

        with ExitStack() as stack:
            for t, block in enumerate(self._blocks):
                stack.enter_context(on_input(block, partial(watch, t)))
            yield

    def masses(self, factors: Floats) -> Floats:
        """`[batch, layers, bins]`, with each prompt's norms multiplied by its factor."""
        norms = np.stack([self._norms[t].cpu().double().numpy() for t in range(len(self._blocks))], axis=1)
        return np.asarray(np.apply_along_axis(rebin, 2, norms, min(norms.shape[2], MOST_BINS)) * factors[:, None, None])
