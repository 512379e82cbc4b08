"""Plain greedy decoding of one prompt: the definition of a local model's reply."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteria, StoppingCriteriaList

from posbias.errors import InputError
from posbias.models.calling import accepted, input_device, reset_rope
from posbias.models.patching import patched

_ENDLESS = 1 << 30
"""This is the limit that `generate` gets where the reply itself says when it is done."""


@dataclass(frozen=True)
class ReplyRequest:
    tokens: list[int]
    answer: list[int]
    """The logits are wanted that predict these tokens as the start of the reply. There may be none."""
    limit: int
    """The reply may take so many tokens at first."""
    more_room: Callable[[list[int]], int | None] = lambda reply: None
    """This gives a higher limit for a reply that has reached its own, or None to end it there."""

    @property
    def with_answer(self) -> list[int]:
        return self.tokens + self.answer[:-1]


class Reply:
    """A reply while it is written. Its `tokens` end with the one that stopped it, if one did."""

    def __init__(self, request: ReplyRequest, stops: Collection[int]) -> None:
        self._request, self._stops = request, stops
        self.tokens: list[int] = []
        self.limit, self.is_done = request.limit, False

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if token not in self._stops and len(self.tokens) == self.limit:
            self.limit = self._request.more_room(self.tokens) or self.limit
        self.is_done = token in self._stops or len(self.tokens) == self.limit


class Decoded(NamedTuple):
    reply: Reply
    answer_logits: Tensor | None
    """They are `[the answer's tokens, vocabulary]`."""


class _UntilDone(StoppingCriteria):
    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        self._reply.add(int(input_ids[0, -1]))
        return torch.tensor([self._reply.is_done], device=input_ids.device)


def stop_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return {
        token for token in (*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id) if token is not None
    }


def as_batch(model: Any, tokens: Sequence[int]) -> Tensor:
    return torch.tensor([tokens], device=input_device(model))


@torch.no_grad()
def generate(
    model: Any,
    tokens: Tensor,
    mask: Tensor,
    steps: int,
    stops: Collection[int],
    *criteria: StoppingCriteria,
    **options: Any,
) -> Any:
    """The model's own `generate`, without the penalties and other settings that a checkpoint may bring."""
    ends: dict[str, Any] = {"eos_token_id": sorted(stops) or None, "pad_token_id": min(stops, default=0)}
    settings = GenerationConfig(max_new_tokens=steps, **ends, **options)
    reset_rope(model)
    # `generate` fills whatever is unset from the model's own settings, so those are replaced too.
    with patched(model, "generation_config", settings):
        until = StoppingCriteriaList(criteria)
        return model.generate(
            input_ids=tokens, attention_mask=mask, generation_config=settings, stopping_criteria=until
        )


def generated_logits(model: Any, request: ReplyRequest) -> Tensor:
    """Give `[request.limit, vocabulary]`, without stopping."""
    tokens, options = as_batch(model, request.tokens), {"return_dict_in_generate": True, "output_logits": True}
    return torch.cat(generate(model, tokens, torch.ones_like(tokens), request.limit, (), **options).logits)


def reply_alone(model: Any, request: ReplyRequest, stops: Collection[int]) -> Reply:
    reply, tokens = Reply(request, stops), as_batch(model, request.tokens)
    generate(model, tokens, torch.ones_like(tokens), _ENDLESS, stops, _UntilDone(reply), do_sample=False)
    return reply


@torch.no_grad()
def decode_alone(model: Any, request: ReplyRequest, stops: Collection[int]) -> Decoded:
    logits = None
    if keep := len(request.answer):
        reset_rope(model)
        options = accepted(model, {"use_cache": False, "logits_to_keep": keep})
        output = model(input_ids=as_batch(model, request.with_answer), **options, return_dict=True)
        logits = output.logits[0, -keep:].clone()
    return Decoded(reply_alone(model, request, stops), logits)


def log_probability(answer: Sequence[int], logits: Tensor) -> float:
    """Of the right answer as the start of the reply."""
    if logits.isnan().any():
        raise InputError("The model's logits are not finite. Pass --dtype float32.")
    return float(logits.cpu().double().log_softmax(dim=-1)[range(len(logits)), list(answer)].sum())
