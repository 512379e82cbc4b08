"""One forward pass, and what is kept of each layer for the rollout."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from posbias.models.anatomy.layout import Layer
from posbias.models.blocks import BlockCall
from posbias.models.dtypes import at_least_float32
from posbias.models.patching import on_input, on_output
from posbias.models.tap.attention import Attention


@dataclass
class Pass:
    """One forward pass. The lists have an entry a layer if the pass was recorded."""

    tokens: Tensor
    logits: Tensor = field(init=False)
    embeddings: Tensor = field(init=False)
    attention: list[Attention] = field(default_factory=list)
    projected: list[Tensor] = field(default_factory=list)
    """The output projection's output."""
    moments: list[Tensor] = field(default_factory=list)
    """As `token_moments` gives them."""
    calls: list[BlockCall] = field(default_factory=list)
    """Each block's call, if the pass was made repeatable."""


def keep_attention(done: Pass, _: nn.Module, attention: Attention) -> Attention:
    done.attention.append(attention.detached())
    return attention


def token_moments(stream: Tensor, added: Tensor) -> Tensor:
    """`[batch, length, 3]`: ‖r‖², ‖a‖² and ⟨r, a⟩ of the stream `r` and what a branch adds to it."""
    r = at_least_float32(stream).flatten(2)
    a = added.reshape(r.shape).to(r)
    return torch.stack([torch.linalg.vecdot(x, y) for x, y in ((r, r), (a, a), (r, a))], dim=-1).cpu().double()


def record_layer(stack: ExitStack, layer: Layer, done: Pass) -> None:
    stream: list[Tensor] = []

    def see_branch(output: Tensor) -> None:
        done.moments.append(token_moments(stream.pop(), layer.factor * at_least_float32(output.detach())))

    def see_projection(output: Tensor) -> None:
        done.projected.append(output.detach().clone())  # some blocks go on to add to it in place

    stack.enter_context(on_input(layer.block, lambda r: stream.append(r.detach())))
    stack.enter_context(on_output(layer.projection, see_projection))
    stack.enter_context(on_output(layer.branch, see_branch))
