"""The contribution kernel (ALTI): how much the attention output of row i shrinks without column j."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from posbias.measure.kernels.attention import attention_rows
from posbias.measure.kernels.base import RowKernel, Tile
from posbias.measure.kernels.contribution_fused import fused_scores, in_strips
from posbias.measure.sampling import Ints
from posbias.models import attention_fused
from posbias.models.attention import Attention, at_least_float32
from posbias.models.layout import affine_map

TILE = 1 << 26
"""The most entries of the vectors `c_ij` that exist at once."""


class ContributionKernel(RowKernel):
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        layer, attention = self.subject.layers[self.t], self.done.attention[self.t]
        projected = self.done.projected[self.t].view(len(attention.query), attention.length, -1)
        weight, bias = affine_map(layer.projection, attention.value.new_empty(layer.heads * attention.value.shape[3]))
        contribution = Contribution(weight.to(projected.device))
        for prompt, some, part in attention_rows(attention, rows):
            outputs = at_least_float32(projected[prompt, some.tolist()]) - bias.to(projected.device)
            yield Tile(prompt, some, contribution.scores(part, outputs)[None].cpu().double().numpy())


class Contribution:
    """The scores of one layer, whose projection maps the heads' outputs by `weight`, `[heads · size, width]`."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = at_least_float32(weight)
        self._fused = self._weight.is_cpu and self._weight.dtype == torch.float32
        if self._fused:
            self._weight = in_strips(self._weight)

    def scores(self, attention: Attention, outputs: Tensor) -> Tensor:
        """`[rows, columns]` for one prompt's attention, and its projected `outputs` less their bias."""
        values = at_least_float32(attention.value[0])
        if not self._fused:
            return tiled_scores(attention.probabilities()[0], values, self._weight, outputs)
        probabilities = (
            attention_fused.probabilities(attention) if attention_fused.suits(attention) else attention.probabilities()
        )
        return fused_scores(probabilities[0], values, self._weight, outputs)


def tiled_scores(probabilities: Tensor, values: Tensor, weight: Tensor, outputs: Tensor) -> Tensor:
    """`max(0, ‖y_i‖₁ − ‖y_i − c_ij‖₁)` on any device, a few columns at a time.

    Shapes: `[heads, rows, columns]`, `[groups, columns, size]`, `[heads · size, width]` and `[rows, width]`.
    """
    heads, rows, columns = probabilities.shape
    values = values.repeat_interleave(heads // len(values), dim=0)
    weight = weight.reshape(heads, -1, weight.shape[1])
    scores, magnitudes = probabilities.new_zeros(rows, columns), outputs.abs()
    step = max(TILE // (max(rows, heads) * weight.shape[2]), 1)
    for start in range(0, columns, step):
        span, top = slice(start, start + step), max(start - (columns - rows), 0)
        moved = (values[:, span] @ weight).transpose(0, 1)  # [columns, heads, width]
        without = torch.baddbmm(outputs[top:], probabilities[:, top:, span].permute(2, 1, 0), moved, alpha=-1)
        scores[top:, span] = without.abs_().sub_(magnitudes[top:]).sum(dim=-1).T.neg()
    return scores.clamp_(min=0)
