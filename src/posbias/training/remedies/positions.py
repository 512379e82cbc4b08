"""Where each token of a padded or packed batch stands in what it may attend to."""

import torch
from torch import Tensor

from posbias.errors import InputError

IGNORED = -100


class Positions:
    """A batch as sequences. Tensors are `[batch, length]`.

    As in transformers, `position_ids` that restart separate packed sequences only where there is no
    `attention_mask`: with a two-dimensional one, later documents attend to earlier ones.
    """

    def __init__(self, targets: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None) -> None:
        batch, length = targets.shape
        real = torch.ones_like(targets, dtype=torch.bool)
        starts = torch.zeros_like(real)
        if attention_mask is not None and attention_mask.ndim == 4:
            mask = attention_mask[:, 0, :length, :length].to(targets.device)
            visible = mask if mask.dtype == torch.bool else mask == 0
            real = visible.diagonal(dim1=1, dim2=2).expand(batch, -1)
            starts |= ~visible.tril(-1).any(dim=2)
        elif attention_mask is not None:
            real = attention_mask[:, :length].to(targets.device) != 0
        elif position_ids is not None:
            starts[:, 1:] = position_ids[..., :length].to(targets.device).diff() != 1
        if real.shape != targets.shape:
            raise InputError(f"attention_mask has the shape {tuple(real.shape)}, but the batch is {batch} × {length}.")
        starts[:, 0] = True
        sequence = starts.flatten().cumsum(0).view(batch, length) - 1
        before = real.flatten().cumsum(0).view(batch, length) - real.long()
        self.position = before - before[starts][sequence]
        self.scored = real & (targets != IGNORED)

        def by_sequence(values: Tensor, how: str, empty: int) -> Tensor:
            table = values.new_full((int(starts.sum()),), empty)
            return table.scatter_reduce(0, sequence.flatten(), values.flatten(), how)[sequence]

        end = by_sequence(torch.where(self.scored, self.position, -1), "amax", -1)
        self.last = self.scored & (self.position == end)
        """The last scored token of each sequence."""
        self.counted = real & (self.position <= end)
        """Tokens that some loss can depend on. The others have an adjoint of zero, which is no imbalance."""
        self.mean_share = self.scored / by_sequence(self.scored.long(), "sum", 0).clamp(min=1)
        """Weights that sum to 1 over each sequence's scored tokens."""

    def totals(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of `values` at each position, and how many sequences reach it."""
        position = self.position[self.counted]
        counts = torch.bincount(position)
        return values.new_zeros(len(counts)).index_add(0, position, values[self.counted]), counts

    def density(self, energy: Tensor) -> Tensor:
        """The mean energy at each position, scaled to a mean of 1."""
        sums, counts = self.totals(energy)
        means = sums / counts
        return means / means.mean().clamp(min=torch.finfo(means.dtype).tiny)
