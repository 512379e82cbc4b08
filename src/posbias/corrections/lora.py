"""Low-rank changes of linear layers (LoRA, arXiv 2106.09685). Applying and folding them needs no PEFT."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from posbias.corrections.folding import check_plain
from posbias.corrections.method import Method, NoFold
from posbias.models.attention import at_least_float32
from posbias.models.patching import wrapped


class Lora(Method):
    """Module `m` adds `up @ down @ x`, with `values` `m.down`, `[rank, inputs]`, and `m.up`, `[outputs, rank]`."""

    name = "lora"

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
