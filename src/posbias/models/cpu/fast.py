"""Faster stand-ins for common layers of a frozen model. They change results by rounding only."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from posbias.models.cpu.lean import lean_layers
from posbias.models.patching import patched

_TANH_GELUS = ("NewGELUActivation", "BloomGelu")
_FEWEST_ROWS, _FEWEST_WEIGHTS = 16, 1 << 15


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return onednn_linear(inputs.contiguous(), weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _frozen_linear(gradient, context.weight.T, None), None, None


_frozen_linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = _FrozenLinear.apply


def _linear(module: Any, inputs: Tensor) -> Tensor:
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    suits = weight.dtype == inputs.dtype == torch.float32 and inputs.is_cpu and not weight.requires_grad
    if suits and weight.numel() >= _FEWEST_WEIGHTS and inputs.numel() >= _FEWEST_ROWS * inputs.shape[-1]:
        return _frozen_linear(inputs, weight, module.bias)
    return functional.linear(inputs, weight, module.bias)


@contextmanager
def fast_layers(model: nn.Module, *, onednn: bool) -> Iterator[None]:
    with ExitStack() as stack, lean_layers(model):
        for module in model.modules():
            if "forward" in vars(module):  # accelerate or the caller has wrapped it
                continue
            if onednn and type(module) in (nn.Linear, Conv1D):
                stack.enter_context(patched(module, "forward", partial(_linear, module)))
            elif type(module).__name__ in _TANH_GELUS:
                stack.enter_context(patched(module, "forward", partial(functional.gelu, approximate="tanh")))
        yield
