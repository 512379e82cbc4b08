"""Plain greedy decoding of one prompt: the definition of a local model's reply."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig

from posbias.errors import InputError
from posbias.models.calling import accepted, input_device, reset_rope
from posbias.models.patching import patched
from posbias.schema import Row


class Decoded(NamedTuple):
    reply: list[int]
    """With the token that stopped it, if one did."""
    answer_logits: Tensor
    """`[answer's tokens, vocabulary]`: the logits that predict the right answer as the start of the reply."""


def stop_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return {
        token for token in (*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id) if token is not None
    }


def with_answer(prompt: Row) -> list[int]:
    return [*prompt["tokens"].tolist(), *prompt["answer_tokens"][:-1].tolist()]


def as_batch(model: Any, tokens: Sequence[int]) -> Tensor:
    return torch.tensor([tokens], device=input_device(model))


@torch.no_grad()
def generate(model: Any, tokens: Tensor, mask: Tensor, steps: int, stops: Collection[int], **options: Any) -> Any:
    """The model's own `generate`, without the penalties and other settings that a checkpoint may bring."""
    ends: dict[str, Any] = {"eos_token_id": sorted(stops) or None, "pad_token_id": min(stops, default=0)}
    settings = GenerationConfig(max_new_tokens=steps, **ends, **options)
    reset_rope(model)
    # `generate` fills whatever is unset from the model's own settings, so those are replaced too.
    with patched(model, "generation_config", settings):
        return model.generate(input_ids=tokens, attention_mask=mask, generation_config=settings)


def generated(model: Any, prompt: Row, steps: int, stops: Collection[int], *, logits: bool = False) -> Any:
    tokens = as_batch(model, prompt["tokens"].tolist())
    options = {"do_sample": False, "return_dict_in_generate": True, "output_logits": logits}
    return generate(model, tokens, torch.ones_like(tokens), steps, stops, **options)


def reply_alone(model: Any, prompt: Row, steps: int, stops: Collection[int]) -> list[int]:
    return list(generated(model, prompt, steps, stops).sequences[0, len(prompt["tokens"]) :].tolist())


@torch.no_grad()
def decode_alone(model: Any, prompt: Row, steps: int, stops: Collection[int]) -> Decoded:
    keep = len(prompt["answer_tokens"])
    reset_rope(model)
    options = accepted(model, {"use_cache": False, "logits_to_keep": keep})
    logits = (
        model(input_ids=as_batch(model, with_answer(prompt)), **options, return_dict=True).logits[0, -keep:].clone()
    )
    return Decoded(reply_alone(model, prompt, steps, stops), logits)


def log_probability(prompt: Row, decoded: Decoded) -> float:
    """Of the right answer as the start of the reply."""
    logits = decoded.answer_logits
    if logits.isnan().any():
        raise InputError("The model's logits are not finite. Pass --dtype float32.")
    return float(logits.cpu().double().log_softmax(dim=-1)[range(len(logits)), prompt["answer_tokens"]].sum())
