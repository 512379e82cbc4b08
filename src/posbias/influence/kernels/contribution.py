"""The contribution kernel (ALTI): how much the attention output of row i shrinks without column j."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from posbias.influence.kernels.attention import in_parts
from posbias.influence.kernels.base import RowKernel, Tile
from posbias.influence.kernels.contribution_tiled import Scorer
from posbias.influence.sampling import Ints
from posbias.models.anatomy.layout import affine_map
from posbias.models.dtypes import at_least_float32
from posbias.models.memory import free_memory


class ContributionKernel(RowKernel):
    def tiles(self, rows: Sequence[Ints]) -> Iterator[Tile]:
        layer, attention = self.subject.layers[self.t], self.done.attention[self.t]
        projected = self.done.projected[self.t].view(len(attention.query), attention.length, -1)
        like = attention.value.new_empty(layer.heads * attention.value.shape[3])
        weight, bias = (at_least_float32(part.to(projected.device)) for part in affine_map(layer.projection, like))
        kind = _scorer_for(weight)
        weight = kind.arranged(weight)
        for prompt, wanted in enumerate(rows):
            parts = in_parts(own := attention.prompt(prompt), wanted)
            room = free_memory(weight.device) // 4 if len(parts) > 1 else 0
            scorer = kind(at_least_float32(attention.value[prompt]), weight, layer.heads, room)
            for some in parts:
                outputs = at_least_float32(projected[prompt, some.tolist()]) - bias
                scores = scorer.scores(scorer.probabilities(own, some), some, outputs)
                yield Tile(prompt, some, scores[None])


def _scorer_for(weight: Tensor) -> type[Scorer]:
    if not weight.is_cpu or weight.dtype != torch.float32:
        return Scorer
    from posbias.influence.kernels.contribution_fused import FusedScorer  # which loads a compiler

    return FusedScorer


KERNEL = ContributionKernel
