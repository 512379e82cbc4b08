"""The kernel `attention`: the mean of the heads' attention probabilities."""

from collections.abc import Iterator, Sequence

import torch

from posbias.measure.kernels.base import RowKernel, Tile
from posbias.measure.sampling import Ints
from posbias.models.attention import Attention

FEWEST_ROWS = 256
"""However long the prompt, a sample of this many rows is taken in one part."""


class MeanAttention(RowKernel):
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        for prompt, wanted in enumerate(rows):
            for some, attention in attention_rows(self.done.attention[self.t].prompt(prompt), wanted):
                yield Tile(prompt, some, attention.probabilities().mean(dim=1).cpu().double().numpy())


def attention_rows(attention: Attention, rows: Ints) -> Iterator[tuple[Ints, Attention]]:
    """One prompt's `rows` in parts that fit into memory, each with its attention."""
    step = max(attention.tile_rows, FEWEST_ROWS)
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        is_run = some[-1] - some[0] + 1 == len(some)
        yield some, attention.rows(some[0], some[-1] + 1) if is_run else attention.picked(torch.from_numpy(some))
