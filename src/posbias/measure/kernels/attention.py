"""The kernel `attention`: the mean of the heads' attention probabilities."""

from collections.abc import Iterator, Sequence

import torch

from posbias.measure.kernels.base import RowKernel, Tile
from posbias.measure.sampling import Ints
from posbias.models.attention import Attention


class MeanAttention(RowKernel):
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        for prompt, some, attention in attention_rows(self.done.attention[self.t], rows):
            yield Tile(prompt, some, attention.probabilities().mean(dim=1).cpu().double().numpy())


def attention_rows(attention: Attention, rows: Sequence[Ints]) -> Iterator[tuple[int, Ints, Attention]]:
    """Each prompt's `rows` in parts that fit into memory, with the prompt's index and their attention."""
    for prompt, wanted in enumerate(rows):
        own = attention.prompt(prompt)
        for start in range(0, len(wanted), own.tile_rows):
            some = wanted[start : start + own.tile_rows]
            is_run = some[-1] - some[0] + 1 == len(some)
            yield prompt, some, own.rows(some[0], some[-1] + 1) if is_run else own.picked(torch.from_numpy(some))
