"""Calling a causal language model in one way, whatever its family."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from posbias.models.patching import on_output


def accepted(model: nn.Module, options: dict[str, Any]) -> dict[str, Any]:
    """Those of `options` that the model's `forward` names. Some families take `use_cache` without naming it."""
    parameters = inspect.signature(type(model).forward).parameters
    names = {*parameters, *("use_cache" for one in parameters.values() if one.kind is one.VAR_KEYWORD)}
    return {name: value for name, value in options.items() if name in names}


def input_device(model: Any) -> torch.device:
    """Where token ids go. Embeddings that are offloaded take them on the CPU."""
    place: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if place.type == "meta" else place


def probe_tokens(model: Any) -> Tensor:
    """`[1, 24]`: a prompt for looking at a model's structure, whatever its tokenizer."""
    most = min(model.get_input_embeddings().weight.shape[0], 256)
    return torch.randint(min(4, most - 1), most, (1, 24), generator=torch.Generator().manual_seed(0)).to(
        input_device(model)
    )


def rotary_modules(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if type(module).__name__.endswith("RotaryEmbedding")]


def rope_switch(model: nn.Module) -> float:
    """The length past which LongRoPE or dynamic RoPE changes the frequencies of a whole batch; infinite if none."""
    lengths = [math.inf]
    for module in model.modules():
        kinds = vars(module).get("rope_type") or {}
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if "dynamic" in kind:
                lengths.append(vars(module)["original_max_seq_len"])
            elif kind == "longrope":
                rope = vars(module)["config"].rope_parameters
                lengths.append(rope.get(layer_type, rope)["original_max_position_embeddings"])
    return min(lengths)


def reset_rope(model: nn.Module) -> None:
    """Dynamic RoPE keeps the frequencies of the longest prompt so far. Make it forget them, as if just loaded."""
    for module in model.modules():
        own = vars(module)
        if original := own.get("original_max_seq_len"):
            for name in [name for name in own if name.endswith("max_seq_len_cached") and own[name] > original]:
                prefix = name.removesuffix("max_seq_len_cached")
                setattr(module, f"{prefix}inv_freq", getattr(module, f"{prefix}original_inv_freq").clone())
                own[name] = original


def logits_of(model: nn.Module, tokens: Tensor, *, last: int = 0, positions: Tensor | None = None) -> Tensor:
    """`[batch, positions, vocabulary]`, of the `last` positions or of all."""
    # Asked for one position by a count, Gemma 4 would run its upper layers on that position alone.
    kept = torch.tensor([tokens.shape[1] - 1]) if last == 1 else last
    wanted = {"use_cache": False, "logits_to_keep": kept, "position_ids": positions}
    logits: Tensor = model(input_ids=tokens, **accepted(model, wanted), return_dict=True).logits
    return logits[:, -last:]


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
