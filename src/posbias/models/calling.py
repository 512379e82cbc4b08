"""Calling a causal language model in one way, whatever its family."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from posbias.models.patching import on_output


def accepted(model: nn.Module, options: dict[str, Any]) -> dict[str, Any]:
    """Those of `options` that the model's `forward` names."""
    names = inspect.signature(type(model).forward).parameters
    return {name: value for name, value in options.items() if name in names}


def logits_of(model: nn.Module, tokens: Tensor, *, last_only: bool = False, positions: Tensor | None = None) -> Tensor:
    """`[batch, positions, vocabulary]`, with only the last position if asked."""
    wanted = {"use_cache": False, "logits_to_keep": int(last_only), "position_ids": positions}
    logits: Tensor = model(input_ids=tokens, **accepted(model, wanted), return_dict=True).logits
    return logits[:, -1:] if last_only else logits


@contextmanager
def embeddings_of(model: Any, tokens: Tensor, edit: Callable[[Tensor], Tensor] | None = None) -> Iterator[list[Tensor]]:
    """Yields a list that receives the embeddings of `tokens` as a tensor to take gradients at.

    Hooking the embedding's output, unlike passing `inputs_embeds`, keeps a family's own scaling of it.
    """
    found: list[Tensor] = []

    def see(output: Tensor) -> Tensor | None:
        if found or output.shape[:2] != tokens.shape:
            return None
        output = edit(output) if edit else output
        found.append(output if output.requires_grad else output.detach().requires_grad_())
        return found[0].clone()  # some models go on to change it in place

    with on_output(model.get_input_embeddings(), see):
        yield found
