"""Choosing the fastest way to an attention call's output on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from posbias.models.blocks import Untappable
from posbias.models.calling import input_device
from posbias.models.dtypes import dtype_of
from posbias.models.patching import patched
from posbias.models.tap.attention import Attention
from posbias.models.tap.edits import tap_on, working_route

LONG_PROMPT = 2048


def fastest_output(attention: Attention, *, onednn: bool, with_mask: bool = False) -> Tensor:
    """Ours is faster where the library behind PyTorch's attention is slow, which is where oneDNN is chosen.

    It also is on long prompts, where PyTorch's meets probabilities so small that a CPU multiplies them slowly.
    """
    is_long = attention.length >= LONG_PROMPT and attention.query.dtype == torch.float32
    # Whoever turns PyTorch's fused attention off needs a second derivative, which ours lacks too.
    if attention.query.is_cpu and (onednn or is_long) and torch.backends.cuda.flash_sdp_enabled():
        from posbias.models.cpu import attention_fused  # which loads a compiler

        if attention_fused.suits(attention, with_mask=with_mask):
            return attention_fused.output(attention)
    return attention.output()


def fast_route(model: Any) -> str | None:
    """Give the route for `fast_attention`, if the model has one and would gain by it."""
    if input_device(model).type == "cpu" and dtype_of(model) == torch.float32:
        with suppress(Untappable):
            return working_route(model)[0]
    return None


@contextmanager
def fast_attention(model: Any, route: str, *, onednn: bool) -> Iterator[None]:
    with tap_on(model, route) as tap, patched(tap, "compute", partial(fastest_output, onednn=onednn, with_mask=onednn)):
        yield
