"""Temporary changes to a model. Each is a context manager, so a caller's model comes back as it was."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from posbias.models.devices import full_float32


@contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute on this one object."""
    own = vars(owner)
    had, old = name in own, own.get(name)
    own[name] = value
    try:
        yield
    finally:
        if had:
            own[name] = old
        else:
            del own[name]


@contextmanager
def wrapped(module: nn.Module, around: Callable[..., Any]) -> Iterator[None]:
    """Call `around(forward, …)` in place of a module's `forward`. To hooks, the change is part of the module."""
    with patched(module, "forward", partial(around, module.forward)), patched(module, "_posbias_wrapped", True):
        yield


def is_wrapped(module: nn.Module) -> bool:
    """Whether a module does more than its weights say."""
    return "_posbias_wrapped" in vars(module)


@contextmanager
def evaluating(model: nn.Module, *, frozen: bool = True) -> Iterator[None]:
    """No dropout and no TF32; weights `frozen` or all trainable; autograd on, whatever the caller's mode."""
    with ExitStack() as stack:
        stack.enter_context(full_float32())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for module in model.modules():
            stack.enter_context(patched(module, "training", False))
        for weight in model.parameters():
            if weight.is_floating_point() and weight.requires_grad == frozen:
                stack.callback(weight.requires_grad_, frozen)
                weight.requires_grad_(not frozen)
        yield


def cast_weights(model: nn.Module, dtype: torch.dtype) -> Callable[[], None]:
    """Cast as loading in `dtype` would: not buffers, such as RoPE's frequencies. Returns the undoing."""
    kept = set(getattr(model, "_keep_in_fp32_modules_strict", None) or ()) if dtype.itemsize < 4 else set()
    originals = [
        (weight, weight.data)
        for name, weight in model.named_parameters()
        if weight.is_floating_point() and weight.dtype != dtype and not kept & set(name.split("."))
    ]

    def undo() -> None:
        for weight, data in originals:
            weight.data = data

    try:
        with torch.inference_mode(False):
            for weight, data in originals:
                weight.data = data.to(dtype)
    except BaseException:
        undo()
        raise
    return undo


def first_tensor(value: Any) -> Tensor | None:
    """A module's main input or output: the value itself, or the first tensor among its items."""
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, tuple | list) else [value]
    return next((item for item in items if isinstance(item, Tensor)), None)


def main_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    return first_tensor([kwargs.get("hidden_states"), *args, *kwargs.values()])


def with_input(args: tuple[Any, ...], kwargs: dict[str, Any], new: Tensor) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call, with `new` as its main input."""
    old = main_input(args, kwargs)
    return tuple(new if a is old else a for a in args), {k: new if a is old else a for k, a in kwargs.items()}


def on_input(module: nn.Module, see: Callable[[Tensor], Tensor | None]) -> Any:
    """A hook, usable in `with`, that shows `see` a module's main input and lets it return another."""

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        old = main_input(args, kwargs)
        new = None if old is None else see(old)
        return None if new is None else with_input(args, kwargs, new)

    return module.register_forward_pre_hook(hook, with_kwargs=True)


def on_output(module: nn.Module, see: Callable[[Tensor], Tensor | None]) -> Any:
    """A hook, usable in `with`, that shows `see` a module's main output and lets it return another."""

    return module.register_forward_hook(lambda _, __, output: with_main_output(output, see))


def with_main_output(output: Any, see: Callable[[Tensor], Tensor | None]) -> Any:
    """What a module returned, with its main tensor replaced by any that `see` returns for it."""
    old = first_tensor(output)
    new = None if old is None else see(old)
    if new is None:
        return output
    return new if output is old else type(output)(new if item is old else item for item in output)
