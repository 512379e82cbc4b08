"""Low-rank changes of linear layers (LoRA, arXiv 2106.09685). Applying and folding them needs no PEFT."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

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


class Lora(Method):
    """Module `m` adds `up @ down @ x`, with `values` `m.down`, `[rank, inputs]`, and `m.up`, `[outputs, rank]`."""

    is_fitted = True

    @classmethod
    def find(cls, finder: Finder) -> Self:
        # A step of Adam moves an output by about the rate times the number of inputs.
        rate = _RATE * min(_WIDTH / finder.model.get_input_embeddings().weight.shape[1], 1)
        with adapter_on(finder.model, finder.seed) as adapted:
            values = [weight for weight in adapted.parameters() if weight.requires_grad]
            finder.fit(values, lambda on: nullcontext() if on else adapted.disable_adapter(), rate)
            return cls.of_adapter(finder.model)

    @classmethod
    def of_adapter(cls, model: nn.Module) -> Self:
        """From a model into which PEFT has put the layers of one plain LoRA adapter."""
        layers: dict[str, Any] = {name: m for name, m in model.named_modules() if getattr(m, "lora_A", None)}
        values = {}
        for name, layer in layers.items():
            ((adapter, scaling),) = layer.scaling.items()
            down, up = (part[adapter].weight.detach().cpu().float() for part in (layer.lora_A, layer.lora_B))
            values.update({f"{name}.down": down.clone(), f"{name}.up": scaling * up})
        return cls({"modules": list(layers)}, values)

    def _matrices(self, name: str, device: torch.device) -> tuple[Tensor, Tensor]:
        return self.values[f"{name}.down"].to(device), self.values[f"{name}.up"].to(device)

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        def adapted(name: str, forward: Callable[..., Tensor], inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            output = forward(inputs, *args, **kwargs)
            down, up = self._matrices(name, output.device)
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


@contextmanager
def adapter_on(model: Any, seed: int) -> Iterator[Any]:
    """The model with a new adapter of PEFT on the linear layers of its later attention modules."""
    import peft

    if has_adapter(model):
        raise Untappable("it has an adapter that is not merged into it")
    attending = working_route(model)[1]
    inner = {module for late in attending[int(_UNADAPTED * len(attending)) :] for module in late.modules()}
    linear = {name: m for name, m in model.named_modules() if m in inner and isinstance(m, torch.nn.Linear | Conv1D)}
    calls = first_inputs(model, list(linear))
    targets = {name: module for name, module in linear.items() if name in calls and _is_whole(module, calls[name])}
    if not targets:
        raise Untappable("its attention modules have no plain linear layers")
    transposed = any(isinstance(module, Conv1D) for module in targets.values())
    config = peft.LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=[*targets], fan_in_fan_out=transposed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        adapted = peft.get_peft_model(model, config)
    try:
        yield adapted
    finally:
        adapted.unload()


@torch.no_grad()
def _is_whole(layer: Any, call: Call) -> bool:
    """Some subclasses of a linear layer split their outputs into groups, which an adapter does not."""
    args, kwargs = call
    return bool(layer(*args, **kwargs).shape[-1] == (layer.nf if isinstance(layer, Conv1D) else layer.out_features))


METHOD = Lora
