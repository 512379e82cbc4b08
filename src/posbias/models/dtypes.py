"""Number types, and comparing results to within their rounding."""

from typing import Any

import torch
from torch import Tensor

DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "float64": torch.float64,
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_of(model: Any) -> torch.dtype:
    dtype: torch.dtype = model.get_input_embeddings().weight.dtype
    return dtype


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def in_float64(tensor: Tensor) -> Tensor:
    """It stays on a CUDA GPU. Other devices may have no float64, so from them it goes to the CPU."""
    return (tensor if tensor.is_cuda else tensor.cpu()).double()


def relative_error(value: Tensor, expected: Tensor) -> float:
    value, expected = value.detach().cpu().double(), expected.detach().cpu().double()  # some devices have no float64
    return float((value - expected).norm() / expected.norm().clamp(min=1e-300))


def is_near(value: Tensor, expected: Tensor, dtype: torch.dtype | None = None) -> bool:
    """Whether two results differ by no more than the rounding of `dtype` explains."""
    return relative_error(value, expected) <= max(8 * torch.finfo(dtype or expected.dtype).eps, 1e-4)
