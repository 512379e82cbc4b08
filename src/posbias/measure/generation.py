"""Greedy replies of a local model, and the log-probability of the right answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from posbias.errors import InputError
from posbias.models.calling import accepted, logits_of
from posbias.storage.rows import Measured, Row

_States: TypeAlias = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values, `[batch, groups, length, size]`."""


@dataclass
class Generation:
    """For prompts with `tokens` and `answer_tokens`, gives `reply`, how it `ended`, and `log_probability`.

    With `shared`, which needs a model whose only state is keys and values, each prompt reuses the prefix that it
    has in common with the one before, and all are decoded together.
    """

    model: Any
    tokenizer: Any
    max_new_tokens: int
    shared: bool

    @torch.no_grad()
    def __call__(self, prompts: Sequence[Row]) -> Measured:
        ends = self.model.generation_config.eos_token_id
        stops = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id} - {None}
        if self.shared:
            states, logits = self._read(prompts)
            replies = self._decode(states, torch.stack([scores[0] for scores in logits]).argmax(dim=-1), stops)
        else:
            logits = [logits_of(self.model, self._tensor(_with_answer(p)))[0, len(p["tokens"]) - 1 :] for p in prompts]
            replies = [self._generate(prompt, stops) for prompt in prompts]
        rows = []
        for prompt, scores, reply in zip(prompts, logits, replies, strict=True):
            if scores.isnan().any():
                raise InputError("The model's logits are not finite. Pass --dtype float32.")
            answer = scores.cpu().double().log_softmax(dim=-1)[range(len(scores)), prompt["answer_tokens"]]
            stopped = reply[-1] in stops
            text = self.tokenizer.decode(reply[:-1] if stopped else reply, skip_special_tokens=True)
            rows.append(
                {"reply": text, "ended": "stop" if stopped else "limit", "log_probability": float(answer.sum())}
            )
        return Measured(rows)

    def _tensor(self, tokens: Sequence[int]) -> Tensor:
        return torch.tensor([tokens], device=self.model.device)

    def _forward(self, tokens: Tensor, cache: DynamicCache, keep: int, **options: Tensor) -> Tensor:
        extra = accepted(self.model, {"logits_to_keep": keep, "cache": cache, **options})
        if "cache" not in extra:  # its name in earlier versions of transformers 5
            extra["past_key_values"] = cache
        return self.model(input_ids=tokens, use_cache=True, **extra).logits[:, -keep:]  # type: ignore[no-any-return]

    def _read(self, prompts: Sequence[Row]) -> tuple[list[_States], list[Tensor]]:
        """Each prompt's keys and values, and the logits that predict its answer's tokens."""
        states: list[_States] = []
        logits, previous = list[Tensor](), list[int]()
        for prompt in prompts:
            own = prompt["tokens"].tolist()
            common = sum(takewhile(bool, map(eq, previous, own[:-1])))
            cache = _cache([(k[:, :, :common], v[:, :, :common]) for k, v in states[-1]] if common else [])
            logits.append(
                self._forward(self._tensor(_with_answer(prompt)[common:]), cache, len(prompt["answer_tokens"]))[0]
            )
            states.append([(layer.keys[:, :, : len(own)], layer.values[:, :, : len(own)]) for layer in cache.layers])  # type: ignore[index, union-attr]
            previous = own
        return states, logits

    def _decode(self, states: list[_States], tokens: Tensor, stops: set[int]) -> list[list[int]]:
        lengths = [state[0][0].shape[2] for state in states]

        def left_padded(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([pad(part, (0, 0, max(lengths) - part.shape[2], 0)) for part in parts])

        cache = _cache([tuple(map(left_padded, zip(*layer, strict=True))) for layer in zip(*states, strict=True)])  # type: ignore[misc]
        states.clear()
        mask = torch.tensor(
            [[0] * (max(lengths) - length) + [1] * length for length in lengths], device=self.model.device
        )
        replies, active = [[token] for token in tokens.tolist()], list(range(len(lengths)))
        for _ in range(self.max_new_tokens - 1):
            going = [place for place, row in enumerate(active) if replies[row][-1] not in stops]
            if not going:
                break
            if len(going) < len(active):
                cache.batch_select_indices(torch.tensor(going))
                mask, active = mask[going], [active[place] for place in going]
            last = self._tensor([replies[row][-1] for row in active]).T
            positions, mask = mask.sum(dim=1, keepdim=True), pad(mask, (0, 1), value=1)
            logits = self._forward(last, cache, 1, attention_mask=mask, position_ids=positions)
            for row, token in zip(active, logits[:, 0].argmax(dim=-1).tolist(), strict=True):
                replies[row].append(token)
        return replies

    def _generate(self, prompt: Row, stops: set[int]) -> list[int]:
        tokens = self._tensor(prompt["tokens"].tolist())
        output = self.model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=self.max_new_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=sorted(stops) or None,
            pad_token_id=min(stops, default=0),
        )
        return output[0, tokens.shape[1] :].tolist()  # type: ignore[no-any-return]


def _with_answer(prompt: Row) -> list[int]:
    return [*prompt["tokens"].tolist(), *prompt["answer_tokens"][:-1].tolist()]


def _cache(states: _States) -> DynamicCache:
    cache = DynamicCache()  # without a config it keeps whole prompts, even for sliding windows
    for layer, (keys, values) in enumerate(states):
        cache.update(keys, values, layer)
    return cache
