"""Faster stand-ins for common layers of a frozen model. They change results by rounding only."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from posbias.models.cpu.lean import lean_layers
from posbias.models.cpu.switch import ROUNDING, is_as_loaded
from posbias.models.patching import patched

_TANH_GELUS = ("NewGELUActivation", "BloomGelu")
_USUAL_ROWS, _FEWEST_WEIGHTS = 64, 1 << 15
_WIDENED_AT_ONCE, _FEWEST_ROWS_TO_WIDEN = 512, 12
_LACKS_BFLOAT16 = torch.backends.cpu.get_cpu_capability() == "AVX2"
"""There PyTorch multiplies in bfloat16 row by row, which is the faster way only for a few rows."""

# oneDNN keeps compiled code for up to 1,024 shapes of product, and each prompt has new ones.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "32")


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class _Matrix:
    """A frozen weight. If it `packs`, it keeps a copy in oneDNN's own layout, which each product would make anew."""

    def __init__(self, weight: Tensor, *, packs: bool) -> None:
        self.weight, self._packs = weight, packs
        self._packed: dict[torch.dtype, Tensor] = {}

    def times(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        if not self._packs:
            return onednn_linear(inputs.contiguous(), self.weight, bias)
        dtype = torch.bfloat16 if ROUNDING.get() == "bfloat16" else torch.float32
        if dtype not in self._packed:
            self._packed[dtype] = torch.ops.mkldnn._reorder_linear_weight(
                self.weight.to(dtype).contiguous(), _USUAL_ROWS
            )
        bias = None if bias is None else bias.to(dtype)
        return onednn_linear(inputs.to(dtype).contiguous(), self._packed[dtype], bias).float()

    @cached_property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.weight.T, packs=self._packs)


class _Widened:
    """A frozen bfloat16 weight that is multiplied in float32, a slice at a time, so that no whole copy is kept."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def times(self, inputs: Tensor, bias: Tensor | None) -> Tensor:
        rows, output = inputs.flatten(end_dim=-2).float(), inputs.new_empty(*inputs.shape[:-1], len(self.weight))
        for start in range(0, len(self.weight), _WIDENED_AT_ONCE):
            part = slice(start, start + _WIDENED_AT_ONCE)
            product = functional.linear(rows, self.weight[part].float(), None if bias is None else bias[part].float())
            output.view(len(rows), -1)[:, part] = product
        return output

    @property
    def transposed(self) -> "_Widened":
        return _Widened(self.weight.T)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, matrix: _Matrix | _Widened, bias: Tensor | None) -> Tensor:
        context.matrix = matrix
        return matrix.times(inputs, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _frozen_linear(gradient, context.matrix.transposed, None), None, None


def _frozen_linear(inputs: Tensor, matrix: _Matrix | _Widened, bias: Tensor | None) -> Tensor:
    if inputs.requires_grad and torch.is_grad_enabled():
        return _FrozenLinear.apply(inputs, matrix, bias)  # type: ignore[no-any-return, no-untyped-call]
    return matrix.times(inputs, bias)


def _weight_of(module: Any) -> Tensor:
    weight: Tensor = module.weight.T if isinstance(module, Conv1D) else module.weight
    return weight


def _linear(module: Any, packed: _Matrix | None, inputs: Tensor) -> Tensor:
    weight = _weight_of(module)
    suits = weight.dtype == inputs.dtype == torch.float32 and inputs.is_cpu and not weight.requires_grad
    if suits and weight.numel() >= _FEWEST_WEIGHTS and inputs.numel() and not is_as_loaded():
        is_current = packed and packed.weight.data_ptr() == weight.data_ptr()  # an export swaps weights for a moment
        return _frozen_linear(inputs, packed if packed and is_current else _Matrix(weight, packs=False), module.bias)
    if _is_bfloat16_on_cpu(weight) and not is_as_loaded():
        has_many_rows = inputs.shape[:-1].numel() >= _FEWEST_ROWS_TO_WIDEN
        if _LACKS_BFLOAT16 and has_many_rows and inputs.dtype == weight.dtype and not weight.requires_grad:
            return _frozen_linear(inputs, _Widened(weight), module.bias)
        # The head gets a slice of the positions, and takes a hundred times as long unless that is one matrix.
        rows = functional.linear(inputs.reshape(-1, inputs.shape[-1]), weight, module.bias)
        return rows.view(*inputs.shape[:-1], len(weight))
    return functional.linear(inputs, weight, module.bias)


def _is_bfloat16_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.bfloat16


def _gelu(module: Any, inputs: Tensor) -> Any:
    return type(module).forward(module, inputs) if is_as_loaded() else functional.gelu(inputs, approximate="tanh")


@contextmanager
def fast_layers(model: nn.Module, *, onednn: bool, packs: bool = False) -> Iterator[None]:
    """If it `packs`, it keeps up to two more copies of the weights, which must not change in place meanwhile."""
    with ExitStack() as stack, lean_layers(model):
        for module in model.modules():
            if "forward" in vars(module):  # accelerate or the caller has wrapped it
                continue
            if type(module) in (nn.Linear, Conv1D) and (onednn or _is_bfloat16_on_cpu(_weight_of(module))):
                packed = _Matrix(_weight_of(module).detach(), packs=True) if packs else None
                stack.enter_context(patched(module, "forward", partial(_linear, module, packed)))
            elif type(module).__name__ in _TANH_GELUS:
                stack.enter_context(patched(module, "forward", partial(_gelu, module)))
        yield
