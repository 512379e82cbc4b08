"""RMS norms and rotary embeddings with their derivatives written out, which take a CPU half the passes over memory.

Each stands in only for code that gives the same values on a random input, whatever that code is called.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from posbias.models.cpu.switch import is_as_loaded
from posbias.models.dtypes import is_near
from posbias.models.patching import patched

FEWEST_ENTRIES = 1 << 16
"""On less, the calls from Python cost more than the passes."""
_ROTATE = "apply_rotary_pos_emb"


def _inverse_rms(stream: Tensor, epsilon: float) -> Tensor:
    squares: Tensor = torch.linalg.vector_norm(stream, dim=-1, keepdim=True).square()
    return (squares / stream.shape[-1] + epsilon).rsqrt()


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stream: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        context.save_for_backward(stream, weight, scale := _inverse_rms(stream, epsilon))
        context.epsilon = epsilon
        return (stream * scale).mul_(weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        stream, weight, scale = context.saved_tensors
        weighted = gradient * weight
        along = (weighted[..., None, :] @ stream[..., None])[..., 0] / stream.shape[-1]
        if torch.is_grad_enabled():  # for a second derivative
            scale = _inverse_rms(stream, context.epsilon)
            return (weighted - stream * (along * scale.square())) * scale, None, None
        return weighted.addcmul_(stream, along * scale.square(), value=-1).mul_(scale), None, None


class _Rotation(torch.autograd.Function):
    """`x · cos + rotate_half(x) · sin`, where `signed` is the sine with its first half negated."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, cos: Tensor, signed: Tensor) -> Tensor:
        context.save_for_backward(cos, signed)
        turned = vectors * cos
        for half, other, sin in zip(turned.chunk(2, -1), vectors.chunk(2, -1)[::-1], signed.chunk(2, -1), strict=True):
            half.addcmul_(other, sin)
        return turned

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, signed = context.saved_tensors
        return _rotation(gradient, cos, signed.roll(signed.shape[-1] // 2, -1)), None, None


_norm: Callable[[Tensor, Tensor, float], Tensor] = _Norm.apply
_rotation: Callable[[Tensor, Tensor, Tensor], Tensor] = _Rotation.apply


def _suits(main: Tensor, *constants: Tensor) -> bool:
    """In 16 bits, a family's own order of rounding is part of the model."""
    is_wide = all(tensor.dtype == torch.float32 and tensor.is_cpu for tensor in (main, *constants))
    is_frozen = not any(tensor.requires_grad for tensor in constants)
    return is_wide and is_frozen and main.numel() >= FEWEST_ENTRIES and not is_as_loaded()


def _normed(module: Any, stream: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not _suits(stream, module.weight):
        return type(module).forward(module, stream, *args, **kwargs)
    return _norm(stream, module.weight, module.variance_epsilon)


def _both_rotated(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    first, second = sin.chunk(2, -1)
    cos, signed = cos[:, None], torch.cat([-first, second], dim=-1)[:, None]
    return _rotation(query, cos, signed), _rotation(key, cos, signed)


def _rotated(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    is_plain = not kwargs and [getattr(one, "ndim", 0) for one in args] == [4, 4, 3, 3]
    if is_plain and len({one.shape[-1] for one in args}) == 1 and _suits(args[0], *args[2:]):
        return _both_rotated(*args)
    return own(*args, **kwargs)


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float32, device="cpu")


def _is_rms_norm(module: Any) -> bool:
    weight = getattr(module, "weight", None)
    if "forward" in vars(module) or "variance_epsilon" not in vars(module) or getattr(weight, "ndim", 0) != 1:
        return False
    with suppress(Exception):  # such as a norm that needs a gate, or has its weight elsewhere
        stream = _random(1, 2, len(module.weight)).to(module.weight)
        stream[:, 0] *= module.variance_epsilon**0.5
        return is_near(_norm(stream, module.weight, module.variance_epsilon), module.forward(stream), torch.float32)
    return False


def _rotates_halves(own: Callable[..., Any]) -> bool:
    arguments = _random(1, 3, 5, 8), _random(1, 1, 5, 8), _random(1, 5, 8), _random(1, 5, 8).flip(1)
    with suppress(Exception):  # a function of this name may take anything
        return all(map(is_near, _both_rotated(*arguments), own(*arguments)))
    return False


@contextmanager
def lean_layers(model: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        with torch.no_grad():
            for module in filter(_is_rms_norm, model.modules()):
                stack.enter_context(patched(module, "forward", partial(_normed, module)))
            for code in {sys.modules.get(type(module).__module__) for module in model.modules()}:
                if (own := getattr(code, _ROTATE, None)) and _rotates_halves(own):
                    stack.enter_context(patched(code, _ROTATE, partial(_rotated, own)))
        yield
