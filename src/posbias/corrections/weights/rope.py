"""Dividing the positions that RoPE sees by one ratio, from some layer on (a form of Ms-PoE, arXiv 2403.04797)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn

from posbias.corrections.weights.base import Finder, Method, names_of
from posbias.models.blocks import Untappable
from posbias.models.calling import logits_of, probe_tokens, rotary_modules
from posbias.models.patching import evaluating
from posbias.models.tap.edits import working_route

_RATIOS = (1.1, 1.2, 1.5)


class Rope(Method):
    """`options` has the `ratio`, and the attention `modules` whose queries and keys share it."""

    @classmethod
    def find(cls, finder: Finder) -> Self:
        layers = len(working_route(finder.model)[1])
        firsts = dict.fromkeys((min(2, layers - 1), layers // 2))
        return finder.best(cls.of(finder.model, ratio, first) for ratio, first in product(_RATIOS, firsts))

    @classmethod
    def of(cls, model: nn.Module, ratio: float, first_layer: int) -> Self:
        names = names_of(model)
        modules = [names[module] for module in working_route(model)[1][first_layer:]]
        tokens = probe_tokens(model)
        with evaluating(model), torch.no_grad():
            plain = logits_of(model, tokens, last=1)
            with cls({"ratio": 4.0, "modules": modules}, {}).applied(model):
                if logits_of(model, tokens, last=1).equal(plain):
                    raise Untappable("its attention layers are not handed rotary position embeddings")
        return cls({"ratio": float(ratio), "modules": modules}, {})

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        # The latest rotations of each kind of layer, and the slower ones that stand in for them.
        slower: dict[tuple[Any, ...], tuple[Any, Any]] = {}

        def divided(value: Any) -> Any:
            return (
                value / self.options["ratio"] if isinstance(value, Tensor) and not value.is_floating_point() else value
            )

        def rotate(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
            kind = [value for value in (*args, *kwargs.values()) if isinstance(value, str)]
            slower[module, *kind] = (
                output,
                module.forward(*map(divided, args), **{k: divided(v) for k, v in kwargs.items()}),
            )

        def swapped(value: Any) -> Any:
            return next((slow for own, slow in slower.values() if _is_same(own, value)), value)

        def swap(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
            return tuple(map(swapped, args)), {name: swapped(value) for name, value in kwargs.items()}

        with ExitStack() as stack:
            for module in rotary_modules(model):
                stack.enter_context(module.register_forward_hook(rotate, with_kwargs=True))
            for name in self.options["modules"]:
                stack.enter_context(model.get_submodule(name).register_forward_pre_hook(swap, with_kwargs=True))
            yield


def _is_same(own: Any, value: Any) -> bool:
    """By value too, since a model that is spread over devices copies the rotations to each."""
    if not (isinstance(own, tuple) and isinstance(value, tuple) and len(own) == len(value)):
        return own is value
    return all(a is b or (isinstance(b, Tensor) and a.equal(b.to(a.device))) for a, b in zip(own, value, strict=True))


METHOD = Rope
