"""The contribution scores in plain torch."""

import torch
from torch import Tensor

from posbias.influence.kernels.attention import probabilities_of
from posbias.influence.sampling import Ints
from posbias.models.tap.attention import Attention

TILE = 1 << 26
"""The most entries of the vectors `c_ij` that exist at once."""


class Scorer:
    """`max(0, ‖y_i‖₁ − ‖y_i − c_ij‖₁)` for one prompt and layer, on any device, a few columns at a time.

    Each head's values, `[groups, length, size]`, go through its part of the output projection. Up to `room` bytes of
    what that gives are kept for the next rows.
    """

    def __init__(self, values: Tensor, weight: Tensor, heads: int, room: int) -> None:
        self.values, self.weight, self.heads, self.room = values, weight, heads, room
        self._kept: dict[int, Tensor] = {}
        self._step = 0

    @staticmethod
    def arranged(weight: Tensor) -> Tensor:
        """The projection's matrix, `[heads · size, width]`, as the constructor takes it."""
        return weight.contiguous()

    @staticmethod
    def probabilities(attention: Attention, rows: Ints) -> Tensor:
        return probabilities_of(attention, rows)[0]

    def scores(self, probabilities: Tensor, rows: Ints, outputs: Tensor) -> Tensor:
        """`[rows, columns]`, from the probabilities of these rising `rows` and their outputs less the bias."""
        columns, width = probabilities.shape[2], outputs.shape[1]
        self._step = self._step or max(TILE // (max(len(rows), self.heads) * width), 1)
        scores, magnitudes = probabilities.new_zeros(len(rows), columns), outputs.abs()
        for start in range(0, columns, self._step):
            span, top = slice(start, start + self._step), int(rows.searchsorted(start))
            shares, moved = probabilities[:, top:, span].permute(2, 1, 0), self._moved(span)[: columns - start]
            without = torch.baddbmm(outputs[top:], shares, moved, alpha=-1)
            scores[top:, span] = without.abs_().sub_(magnitudes[top:]).sum(dim=-1).T.neg()
        return scores.clamp_(min=0)

    def _moved(self, span: slice) -> Tensor:
        """`[columns, heads, width]`."""
        if (moved := self._kept.get(span.start)) is None:
            values = self.values[:, span].repeat_interleave(self.heads // len(self.values), dim=0)
            moved = (values @ self.weight.view(self.heads, values.shape[2], -1)).transpose(0, 1)
            if moved.nbytes <= self.room:
                self._kept[span.start], self.room = moved, self.room - moved.nbytes
        return moved
