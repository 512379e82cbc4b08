"""Low-rank changes of linear layers (LoRA, arXiv 2106.09685). They need no PEFT, and are saved in its format too."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from posbias.corrections.files import ADAPTER_CONFIG, ADAPTER_VALUES
from posbias.corrections.weights.base import Finder, Method, NoFold
from posbias.corrections.weights.folding import Call, check_plain, first_inputs
from posbias.models.blocks import Untappable
from posbias.models.dtypes import at_least_float32
from posbias.models.loading.adapters import has_adapter
from posbias.models.patching import wrapped
from posbias.models.tap.edits import working_route

_RANK, _RATE, _WIDTH = 8, 0.008, 576
_UNADAPTED = 0.4
"""The share of the attention layers, from the first on, that get no adapter and need no backward pass."""
_IN_PEFT = {"down": "lora_A", "up": "lora_B"}


class Lora(Method):
    """Module `m` adds `up @ down @ x`, with `values` `m.down`, `[rank, inputs]`, and `m.up`, `[outputs, rank]`.

    Its `options` say whether the layers keep their weights `transposed`, and whether it goes `over_adapter`.
    """

    is_fitted = True

    @classmethod
    def find(cls, finder: Finder) -> Self:
        # A step of Adam moves an output by about the rate times the number of inputs.
        rate = _RATE * min(_WIDTH / finder.model.get_input_embeddings().weight.shape[1], 1)
        return finder.fit(cls.zero(finder.model, finder.seed), rate)

    @classmethod
    def zero(cls, model: nn.Module, seed: int) -> Self:
        """Give one that changes nothing yet, on the linear layers of the later attention modules."""
        attending = working_route(model)[1]
        late = {layer for module in attending[int(_UNADAPTED * len(attending)) :] for layer in _linear_layers(module)}
        layers = {name: module for name, module in model.named_modules() if module in late}
        calls, generator, values = first_inputs(model, list(layers)), torch.Generator().manual_seed(seed), {}
        if not (names := [name for name in layers if name in calls and _is_whole(layers[name], calls[name])]):
            raise Untappable("its attention modules have no plain linear layers")
        for name in names:
            inputs, outputs = _sizes(layers[name])
            values[f"{name}.down"] = (2 * torch.rand(_RANK, inputs, generator=generator) - 1) / inputs**0.5
            values[f"{name}.up"] = torch.zeros(outputs, _RANK)
        transposed = isinstance(_plain(layers[names[0]]), Conv1D)
        return cls({"modules": names, "transposed": transposed, "over_adapter": has_adapter(model)}, values)

    def adapter_files(self, base: str | None) -> dict[str, bytes]:
        modules = self.options["modules"]
        rank = len(self.values[f"{modules[0]}.down"])
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            # A program that loaded the base by itself would leave out the adapter that this one goes over.
            "base_model_name_or_path": None if self.options.get("over_adapter") else base,
            "r": rank,
            "lora_alpha": rank,
            "target_modules": modules,
            "fan_in_fan_out": self.options.get("transposed", False),
            "inference_mode": True,
        }
        tensors = {
            f"base_model.model.{name}.{theirs}.weight": self.values[f"{name}.{ours}"].contiguous()
            for name in modules
            for ours, theirs in _IN_PEFT.items()
        }
        return {
            ADAPTER_CONFIG: f"{json.dumps(config, indent=1)}\n".encode(),
            ADAPTER_VALUES: safetensors.torch.save(tensors, {"format": "pt"}),
        }

    def _matrices(self, name: str, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.values[f"{name}.down"].to(device), self.values[f"{name}.up"].to(device)

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        matrices = cache(self._matrices)

        def adapted(name: str, forward: Callable[..., Tensor], inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            output = forward(inputs, *args, **kwargs)
            down, up = matrices(name, output.device)
            return (output + inputs.to(down) @ down.T @ up.T).to(output.dtype)

        with ExitStack() as stack:
            for name in self.options["modules"]:
                stack.enter_context(wrapped(model.get_submodule(name), partial(adapted, name)))
            yield

    def folded(self, model: nn.Module) -> dict[nn.Parameter, Tensor]:
        weights = {}
        for name in self.options["modules"]:
            module = model.get_submodule(name)
            if not isinstance(module, nn.Linear | Conv1D):
                raise NoFold(f"{name} is not a plain linear layer")
            weight = module.get_parameter("weight")
            check_plain(name, [weight])
            down, up = self._matrices(name, weight.device)
            change = up @ down
            weights[weight] = at_least_float32(weight.detach()) + (change.T if isinstance(module, Conv1D) else change)
        return weights


def _plain(layer: Any) -> Any:
    """Give the layer within any adapter of PEFT."""
    return layer.get_base_layer() if hasattr(layer, "base_layer") else layer


def _linear_layers(module: nn.Module) -> Iterator[nn.Module]:
    """A layer that has an adapter counts as one, so that it keeps its name when that is merged."""
    for child in module.children():
        if isinstance(_plain(child), nn.Linear | Conv1D):
            yield child
        else:
            yield from _linear_layers(child)


def _sizes(layer: Any) -> tuple[int, int]:
    plain = _plain(layer)
    return (plain.nx, plain.nf) if isinstance(plain, Conv1D) else (plain.in_features, plain.out_features)


@torch.no_grad()
def _is_whole(layer: Any, call: Call) -> bool:
    """Some subclasses of a linear layer split their outputs into groups, which an adapter does not."""
    args, kwargs = call
    return bool((args[0].shape[-1], layer(*args, **kwargs).shape[-1]) == _sizes(layer))


METHOD = Lora
