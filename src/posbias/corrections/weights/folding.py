"""Writing factors on a module's input or output into its weights, whatever kind of module it is."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from posbias.corrections.weights.base import NoFold
from posbias.models.calling import logits_of, probe_tokens
from posbias.models.dtypes import at_least_float32, is_near
from posbias.models.patching import evaluating

Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
_Way: TypeAlias = Callable[[str, Tensor, Tensor], Tensor]
"""From a weight's name, its value and the factors to its new value."""


def _rows(name: str, weight: Tensor, factors: Tensor) -> Tensor:
    return weight * factors.view(-1, *[1] * (weight.ndim - 1))


def _columns(name: str, weight: Tensor, factors: Tensor) -> Tensor:
    return weight * factors


def _around_one(name: str, weight: Tensor, factors: Tensor) -> Tensor:
    """For a norm that multiplies by 1 + weight, as Gemma's does."""
    return weight * factors + (0 if name.endswith("bias") else factors - 1)


def first_inputs(model: nn.Module, names: Sequence[str]) -> dict[str, Call]:
    """What each named module is first called with on a short prompt."""
    calls: dict[str, Call] = {}

    def keeper(name: str) -> Callable[..., None]:
        def keep(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            calls.setdefault(name, (args, kwargs))

        return keep

    with ExitStack() as stack, evaluating(model), torch.no_grad():
        for name in names:
            stack.enter_context(model.get_submodule(name).register_forward_pre_hook(keeper(name), with_kwargs=True))
        logits_of(model, probe_tokens(model), last=1)
    return calls


def scaled_weights(
    model: nn.Module, name: str, call: Call, factors: Tensor, *, of_input: bool
) -> dict[nn.Parameter, Tensor]:
    """The first way of scaling the weights that does what the factors do, as tried with strong factors on `call`."""
    module, (args, kwargs) = model.get_submodule(name), call
    weights = {key: weight for key, weight in module.named_parameters() if not (of_input and weight.ndim < 2)}
    if not weights:
        raise NoFold(f"its gains come after {name}, which has no weights")
    check_plain(name, list(weights.values()))

    def changed(way: _Way, factors: Tensor) -> dict[str, Tensor]:
        return {key: way(key, at_least_float32(w.detach()), factors.to(w.device)) for key, w in weights.items()}

    strong = 2.0 ** torch.randint(-1, 2, factors.shape, generator=torch.Generator().manual_seed(0)).to(args[0])
    with evaluating(module), torch.no_grad():
        output = module(args[0] * strong if of_input else args[0], *args[1:], **kwargs)
        if not isinstance(output, Tensor):
            raise NoFold(f"its gains come after {name}, which gives more than the queries")
        expected = output if of_input else output * strong
        for way in (_rows, _columns, _around_one):
            with suppress(RuntimeError):  # the weight does not have this way's shape
                trial = {key: value.to(weights[key].dtype) for key, value in changed(way, strong).items()}
                if is_near(functional_call(module, trial, args, kwargs), expected):
                    return {weights[key]: value for key, value in changed(way, factors).items()}
    raise NoFold(f"scaling the weights of {name} does not scale its {'input' if of_input else 'output'}")


def check_plain(name: str, weights: Sequence[Tensor]) -> None:
    if any(weight.is_meta or weight.dtype.itemsize < 2 or not weight.is_floating_point() for weight in weights):
        raise NoFold(f"the weights of {name} are quantised or offloaded")
