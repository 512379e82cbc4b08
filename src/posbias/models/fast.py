"""Faster stand-ins for common layers of a frozen model. They change results by rounding only."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from posbias.models.lean import lean_layers
from posbias.models.patching import patched

_TANH_GELUS = ("NewGELUActivation", "BloomGelu")
_FEWEST_ROWS, _FEWEST_WEIGHTS = 16, 1 << 15


def best_times(works: Sequence[Callable[[], object]], seconds: float = 0.5) -> list[float]:
    """The least time of each, taking turns for a while: fresh threads are slow for their first moments."""
    best, rounds, end = [math.inf] * len(works), 0, time.perf_counter() + seconds
    while rounds < 3 or time.perf_counter() < end:
        rounds += 1
        for place, work in enumerate(works):
            began = time.perf_counter()
            work()
            best[place] = min(best[place], time.perf_counter() - began)
    return best


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


def _product(dtype: torch.dtype, device: torch.device, *, onednn: bool = False) -> Callable[[], float]:
    """Reading a number of the result waits for the device that made it."""
    size = 512 if device.type == "cpu" else 4096
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    linear = onednn_linear if onednn else functional.linear
    return lambda: linear(matrix, matrix)[0, 0].item()


@cache
def onednn_is_faster() -> bool:
    """Whether oneDNN clearly beats the default library at float32 products here, as it does on AMD CPUs."""
    try:
        default, onednn = best_times([_product(torch.float32, torch.device("cpu"), onednn=on) for on in (False, True)])
    except (AttributeError, RuntimeError):  # a build without oneDNN
        return False
    return onednn < 0.8 * default


@cache
def bfloat16_speedup(device: torch.device, onednn: bool) -> float:
    """How many times faster matrix products are in bfloat16 than in float32."""
    try:
        single, half = best_times([_product(torch.float32, device, onednn=onednn), _product(torch.bfloat16, device)])
    except (RuntimeError, TypeError):  # a device without bfloat16
        return 0.0
    return single / half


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
