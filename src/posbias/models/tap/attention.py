"""One layer's causal attention, computed a few rows at a time so that no n × n matrix is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from posbias.models.dtypes import at_least_float32

TILE = 1 << 24
"""The most scores that exist at once."""


def centred(key: Tensor) -> Tensor:
    """The keys less their mean. A plain softmax gives the same for them, from scores that can be far smaller."""
    return key - key.detach().mean(dim=-2, keepdim=True)


@dataclass(frozen=True)
class Attention:
    """The arguments of an attention call. With fewer queries than keys, the queries are the last positions."""

    query: Tensor  # [batch, heads, rows, size]
    key: Tensor  # [batch, groups, columns, size]
    value: Tensor  # [batch, groups, columns, size]
    scaling: float
    mask: Tensor | None = None  # [batch or 1, heads or 1, rows, columns]: true where allowed, or added
    bias: Tensor | None = None  # added to the scores, and broadcast like the mask
    softcap: float | None = None
    sinks: Tensor | None = None  # [heads]: the score of a further column, whose value is zero

    @property
    def length(self) -> int:
        return self.query.shape[2]

    @property
    def tile_rows(self) -> int:
        """How many rows may have their scores at once."""
        return max(TILE // (self.query.shape[0] * self.query.shape[1] * self.key.shape[2]), 1)

    def detached(self) -> "Attention":
        return replace(self, query=self.query.detach(), key=self.key.detach(), value=self.value.detach())

    def rows(self, start: int, stop: int) -> "Attention":
        """The attention of some queries, over the columns that they can see."""
        seen = self.key.shape[2] - self.length + stop

        def cut(term: Tensor | None) -> Tensor | None:
            return None if term is None else term[..., slice(start, stop) if term.shape[-2] > 1 else slice(1), :seen]

        query, key, value = self.query[:, :, start:stop], self.key[:, :, :seen], self.value[:, :, :seen]
        return replace(self, query=query, key=key, value=value, mask=cut(self.mask), bias=cut(self.bias))

    def picked(self, rows: Tensor) -> "Attention":
        """The attention of scattered queries, given in rising order. Its mask says which columns each can see."""
        whole = self.rows(0, int(rows[-1]) + 1)
        rows, columns = rows.to(self.key.device), whole.key.shape[2]

        def pick(term: Tensor | None) -> Tensor | None:
            return term if term is None or term.shape[-2] == 1 else term[..., rows, :]

        mask = torch.arange(columns, device=rows.device) <= (rows + columns - whole.length).view(1, 1, -1, 1)
        if (own := pick(whole.mask)) is not None:
            mask = mask & own if own.dtype == torch.bool else torch.where(mask, own, torch.finfo(own.dtype).min)
        return replace(whole, query=whole.query[:, :, rows], mask=mask, bias=pick(whole.bias))

    def prompt(self, index: int) -> "Attention":
        """The attention of one prompt of the batch."""

        def pick(term: Tensor | None) -> Tensor | None:
            return term if term is None or len(term) == 1 else term[index : index + 1]

        query, key, value = (t[index : index + 1] for t in (self.query, self.key, self.value))
        return replace(self, query=query, key=key, value=value, mask=pick(self.mask), bias=pick(self.bias))

    def tiles(self) -> Iterator[tuple[int, "Attention"]]:
        """Consecutive runs of rows, each with its start."""
        for start in range(0, self.length, self.tile_rows):
            yield start, self.rows(start, min(start + self.tile_rows, self.length))

    def allowed(self) -> Tensor:
        """`[batch or 1, heads or 1, rows, columns]`: where a query may look."""
        rows, columns = self.length, self.key.shape[2]
        causal = torch.ones(1, 1, rows, columns, dtype=torch.bool, device=self.key.device).tril(columns - rows)
        if self.mask is None:
            return causal
        return causal & (
            self.mask if self.mask.dtype == torch.bool else self.mask > torch.finfo(self.mask.dtype).min / 2
        )

    def content(self) -> Tensor:
        """`[batch, heads, rows, columns]`: the scores as they enter the softmax, before mask and bias."""
        batch, heads, rows, size = self.query.shape
        query = (at_least_float32(self.query) * self.scaling).reshape(batch, self.key.shape[1], -1, size)
        scores = (query @ self.key.to(query.dtype).transpose(2, 3)).view(batch, heads, rows, -1)
        return torch.tanh(scores / self.softcap) * self.softcap if self.softcap else scores

    def probabilities(self, rounded_to: torch.dtype | None = None) -> Tensor:
        """`[batch, heads, rows, columns]`. `rounded_to` imitates a model that holds scores in that type."""
        scores = self.content()
        scores = scores.add_(self._added(scores.dtype))
        if rounded_to:
            scores = scores.to(rounded_to).to(scores.dtype)
        if self.sinks is None:
            return scores.softmax(dim=-1)
        sinks = self.sinks.to(scores).view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
        return torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1]

    def weighted_values(self, rounded_to: torch.dtype | None = None) -> Tensor:
        """Probabilities times values, `[batch, heads, rows, size]`."""
        probabilities = self.probabilities(rounded_to)
        batch, heads, rows, columns = probabilities.shape
        grouped = probabilities.reshape(batch, self.value.shape[1], -1, columns)
        return (grouped @ self.value.to(grouped.dtype)).view(batch, heads, rows, -1).to(self.value.dtype)

    def output(self) -> Tensor:
        """`weighted_values` by the fastest way whose backward pass keeps no probabilities."""
        query, key, value = self.query, self.key, self.value
        # PyTorch's fused attention knows no soft cap or sinks, and would need a bias as a whole matrix a head.
        if self.softcap or self.sinks is not None or self.bias is not None or key.shape[3] != value.shape[3]:
            parts = [checkpoint(Attention.weighted_values, tile, use_reentrant=False) for _, tile in self.tiles()]
            return torch.cat(parts, dim=2)
        plain = self.mask is None and self.length == key.shape[2]
        mask = self.mask if self.mask is not None or plain else self.allowed()
        if mask is not None and mask.is_floating_point():
            mask = mask.to(query.dtype)
        if (repeats := query.shape[1] // key.shape[1]) > 1 and query.device.type != "cpu":
            # With grouped queries, CUDA's memory-efficient kernel gives way to one that keeps n × n.
            key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)
        grouped = query.shape[1] != key.shape[1]
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=plain, scale=self.scaling, enable_gqa=grouped
        )

    def _added(self, dtype: torch.dtype) -> Tensor:
        added = torch.zeros((), dtype=dtype, device=self.key.device)
        for term in (self.mask, self.bias):
            if term is not None and term.is_floating_point():
                added = added + term.to(dtype)
        # Finite, since a row of padding may see nothing, and its NaN would spread through its values.
        return torch.where(self.allowed(), added, torch.finfo(dtype).min / 2)
