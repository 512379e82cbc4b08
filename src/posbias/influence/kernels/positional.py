"""The kernel `positional`: attention as it would be without content, from windows and ALiBi slopes alone."""

from collections.abc import Sequence

import numpy as np
import torch

from posbias.influence.kernels.base import Kernel, Request, Tile, row_totals, sink_factors
from posbias.models.anatomy.recording import Pass
from posbias.models.tap.attention import Attention
from posbias.stats.distances import Floats


class Positional(Kernel):
    is_exact = True

    @staticmethod
    def suits(done: Pass, slopes: Sequence[float] | None) -> bool:
        """Whether windows and the ALiBi `slopes` are all that the model adds to its scores."""
        return all(_has_plain_window(a) and (slopes is not None or not _has_bias(a)) for a in done.attention)

    def product(self, request: Request) -> Floats:
        from posbias.theory.kernels import Alibi  # which loads a compiler

        kernel = Alibi(self.slopes or 0.0, window=window_of(self.done.attention[self.t]))
        vectors, positions = request.vectors, np.arange(request.vectors.shape[2])
        if request.visit:
            matrix = np.array([kernel.product(row) for row in np.eye(len(positions))])
            for prompt in range(len(vectors)):
                request.visit(Tile(prompt, positions, torch.from_numpy(matrix[None])))
        if any(request.drops_sink):
            vectors = vectors / row_totals(kernel.average((positions == 0).astype(np.float64)), request.drops_sink)
        product: Floats = np.apply_along_axis(kernel.product, -1, vectors)
        product[..., 0] *= sink_factors(request.drops_sink)
        return product[None]


def window_of(attention: Attention) -> int | None:
    """How many positions a layer's rows can see, or None if all. Read off its mask, not off its config."""
    length = attention.length
    if attention.mask is None:
        return None
    window = int(attention.rows(length - 1, length).allowed()[0, 0].sum())
    return window if window < length else None


def _has_plain_window(attention: Attention) -> bool:
    window = window_of(attention) or attention.length
    for start, tile in attention.prompt(0).tiles():
        allowed = tile.allowed()
        if not (allowed == torch.ones_like(allowed).tril(start).triu(start - window + 1)).all():
            return False
    return True


def _has_bias(attention: Attention) -> bool:
    last = attention.rows(attention.length - 1, attention.length)
    return last.bias is not None or (
        last.mask is not None and last.mask.is_floating_point() and bool((last.mask * last.allowed()).any())
    )


KERNEL = Positional
