"""The kernel `attention`: the mean of the heads' attention probabilities."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from posbias.influence.kernels.base import RowKernel, Tile
from posbias.influence.sampling import Ints
from posbias.models.tap.attention import Attention

FEWEST_ROWS = 256
"""However long the prompt, a sample of this many rows is taken in one part."""


class MeanAttention(RowKernel):
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        for prompt, wanted in enumerate(rows):
            own = self.done.attention[self.t].prompt(prompt)
            for some in in_parts(own, wanted):
                yield Tile(prompt, some, probabilities_of(own, some).mean(dim=1))


def in_parts(attention: Attention, rows: Ints) -> list[Ints]:
    """One prompt's `rows`, in parts whose probabilities fit into memory."""
    step = max(attention.tile_rows, FEWEST_ROWS)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def probabilities_of(attention: Attention, rows: Ints) -> Tensor:
    """Of some rising rows, over the columns that the last can see."""
    is_run = rows[-1] - rows[0] + 1 == len(rows)
    return (
        attention.rows(rows[0], rows[-1] + 1) if is_run else attention.picked(torch.from_numpy(rows))
    ).probabilities()


KERNEL = MeanAttention
