"""What each stage of a model reads, found by cutting the stream between its blocks.

Stage 0 is the embedding, stages 1 to T are the blocks, and the last is the head.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from posbias.models.blocks import Untappable, recomputing
from posbias.models.calling import embeddings_of, logits_of
from posbias.models.memory import is_offloaded
from posbias.models.patching import on_input, on_output


def probe_like(tensor: Tensor) -> Tensor:
    """A fixed direction that no sum or norm cancels."""
    return torch.arange(1, tensor.numel() + 1, device=tensor.device).sin().view(tensor.shape).to(tensor.dtype)


def side_path(place: str) -> Untappable:
    return Untappable(f"{place} reads from earlier layers by another way than the residual stream")


class Dependence(NamedTuple):
    """What one value at the last position depends on."""

    stage: int
    place: str
    """The stage in words."""
    may_mix: bool
    reads: set[int]
    """The stages whose input it depends on."""
    mixes: set[int]
    """Those of them that it also reads at earlier positions."""


class Paths:
    """Hooks of the caller's can `note` further values while `follow` runs the model."""

    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        self._blocks = blocks
        self._inputs: list[Tensor] = []
        self._values: list[tuple[int, Tensor, bool]] = []
        self._is_reading = False

    def note(self, last_position: Tensor, *, may_mix: bool = False) -> None:
        if not self._is_reading:  # a block that is recomputed has been seen before
            self._values.append((len(self._inputs), last_position, may_mix))

    def follow(self, model: nn.Module, tokens: Tensor) -> list[Dependence]:
        with recomputing(self._blocks if is_offloaded(model) else ()):
            embeddings = self._forward(model, tokens)
            self._is_reading = True
            return list(self._dependences([embeddings, *self._inputs]))

    def _forward(self, model: nn.Module, tokens: Tensor) -> Tensor:
        with ExitStack() as stack, embeddings_of(model, tokens) as embeddings:
            stack.enter_context(on_input(self._blocks[0], self._cut))
            for block in self._blocks:
                stack.enter_context(on_output(block, self._cut))
            self.note(logits_of(model, tokens, last=1))
        return embeddings[0]

    def _cut(self, stream: Tensor) -> Tensor:
        self.note(stream[:, -1])
        self._inputs.append(stream.detach().requires_grad_())
        return self._inputs[-1].clone()

    def _dependences(self, inputs: list[Tensor]) -> Iterator[Dependence]:
        while self._values:  # a stage that has been read is let go, with any weights that its graph holds
            stage, value, may_mix = self._values.pop(0)
            place = "its embedding" if stage == 0 else "its head" if stage > len(self._blocks) else f"layer {stage}"
            if not value.requires_grad:
                raise side_path(place)
            found = torch.autograd.grad(value, inputs, probe_like(value), retain_graph=True, allow_unused=True)
            reached = {s: g for s, g in enumerate(found) if g is not None and (s == stage or g.any())}
            yield Dependence(stage, place, may_mix, set(reached), {s for s, g in reached.items() if g[:, :-1].any()})
