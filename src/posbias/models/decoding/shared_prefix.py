"""A faster way to the replies of `generation`, for the models on which a check shows that it agrees.

Each prompt reuses the keys and values of the prefix that it shares with the one before, and all are decoded together.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from posbias.models.calling import accepted, rope_switch
from posbias.models.decoding.generation import Decoded, as_batch, decode_alone, generated, with_answer
from posbias.models.decoding.reserved_cache import ReservedLayer
from posbias.models.dtypes import dtype_of
from posbias.schema import Row

_States: TypeAlias = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values, `[batch, groups, length, size]`."""

_CHECKED_STEPS, _SHORT = 3, 16
_ROUNDING = 2e-5
"""How far the two ways' logits may differ, as a share of the largest logit."""


@torch.no_grad()
def agrees(model: Any, prompts: Sequence[Row], steps: int) -> bool:
    """Whether this decoder gives the logits of `generate`, tried on the longest of `prompts`, a twin and a stub."""
    longest = max(prompts, key=lambda prompt: len(prompt["tokens"]))
    tokens = longest["tokens"]
    # In 16 bits, the rounding of a batch alone changes replies.
    if dtype_of(model).itemsize < 4:
        return False
    if len(tokens) + max(steps, len(longest["answer_tokens"])) > rope_switch(model):
        return False
    twin = tokens.copy()
    twin[len(twin) // 2 :] = tokens[len(twin) // 2 :][::-1]
    trial = [longest, {**longest, "tokens": twin}, {**longest, "tokens": tokens[-_SHORT:]}]
    steps = min(steps, _CHECKED_STEPS)
    try:
        states, first = _read(model, trial)
        ours = torch.stack([logits for _, logits in _steps(model, states, first, steps, ())], dim=1)
        # The twin has read half of the longest prompt's states, and the stub is padded.
        theirs = [torch.cat(generated(model, prompt, steps, (), logits=True).logits) for prompt in trial[1:]]
    except Exception:  # a family with a cache of another kind can fail anywhere
        return False
    return all(bool((a - b).abs().max() <= _ROUNDING * b.abs().max()) for a, b in zip(ours[1:], theirs, strict=True))


@torch.no_grad()
def token_bytes(model: Any, prompt: Row) -> int:
    """The memory that one token takes in the cache."""
    (state,), _ = _read(model, [{**prompt, "tokens": prompt["tokens"][-_SHORT:]}])
    return sum(part[:, :, 0].nbytes for layer in state for part in layer)


@torch.no_grad()
def decode_together(model: Any, prompts: Sequence[Row], steps: int, stops: Collection[int]) -> list[Decoded]:
    states, answer_logits = _read(model, prompts)
    replies: list[list[int]] = [[] for _ in prompts]
    close_calls: set[int] = set()
    for active, logits in _steps(model, states, answer_logits, steps, stops):
        best, second = logits.topk(2).values.T
        near = (best - second <= 2 * _ROUNDING * logits.abs().amax(dim=-1)).tolist()
        close_calls.update(row for row, is_near in zip(active, near, strict=True) if is_near)
        for row, token in zip(active, logits.argmax(dim=-1).tolist(), strict=True):
            replies[row].append(token)
    # Where rounding could have picked the other token, only the plain way is sure to equal itself.
    return [
        decode_alone(model, prompt, steps, stops) if row in close_calls else Decoded(replies[row], answer_logits[row])
        for row, prompt in enumerate(prompts)
    ]


def _forward(model: Any, tokens: Tensor, cache: DynamicCache, keep: int, **options: Tensor) -> Tensor:
    extra = accepted(model, {"logits_to_keep": keep, "cache": cache, **options})
    if "cache" not in extra:  # its name in earlier versions of transformers 5
        extra["past_key_values"] = cache
    logits: Tensor = model(input_ids=tokens, use_cache=True, **extra).logits[:, -keep:].clone()
    return logits


def _read(model: Any, prompts: Sequence[Row]) -> tuple[list[_States], list[Tensor]]:
    """Each prompt's keys and values, and the logits that predict its answer's tokens."""
    states: list[_States] = []
    logits, previous = list[Tensor](), list[int]()
    for prompt in prompts:
        own = prompt["tokens"].tolist()
        common = sum(takewhile(bool, map(eq, previous, own[:-1])))
        cache = _cache([(k[:, :, :common], v[:, :, :common]) for k, v in states[-1]] if common else [])
        rest = as_batch(model, with_answer(prompt)[common:])
        logits.append(_forward(model, rest, cache, len(prompt["answer_tokens"]))[0])
        states.append([(layer.keys[:, :, : len(own)], layer.values[:, :, : len(own)]) for layer in cache.layers])  # type: ignore[index, union-attr]
        previous = own
    return states, logits


def _steps(
    model: Any, states: list[_States], answer_logits: Sequence[Tensor], steps: int, stops: Collection[int]
) -> Iterator[tuple[list[int], Tensor]]:
    """At each step, the prompts that have not stopped and their logits. It empties `states`, to free them."""
    lengths, cache = [state[0][0].shape[2] for state in states], DynamicCache()
    while states[0]:
        cache.layers.append(ReservedLayer([state.pop(0) for state in states], steps))
    mask = torch.cat([as_batch(model, [0] * (max(lengths) - length) + [1] * length) for length in lengths])
    active, logits = list(range(len(lengths))), torch.stack([scores[0] for scores in answer_logits])
    for step in range(1, steps + 1):
        yield active, logits
        tokens = logits.argmax(dim=-1).tolist()
        going = [place for place, token in enumerate(tokens) if token not in stops]
        if not going or step == steps:
            return
        if len(going) < len(active):
            # The last rows take the places of those that stopped, so that the others need not be copied.
            going = [going.pop() if tokens[place] in stops else place for place in range(len(going))]
            cache.batch_select_indices(torch.tensor(going))
            mask, active = mask[going], [active[place] for place in going]
        last = as_batch(model, [tokens[place] for place in going]).T
        positions, mask = mask.sum(dim=1, keepdim=True), pad(mask, (0, 1), value=1)
        logits = _forward(model, last, cache, 1, attention_mask=mask, position_ids=positions)[:, 0]


def _cache(states: _States) -> DynamicCache:
    cache = DynamicCache()  # without a config it keeps whole prompts, even for sliding windows
    for layer, (keys, values) in enumerate(states):
        cache.update(keys, values, layer)
    return cache
