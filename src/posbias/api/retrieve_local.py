"""The part of `posbias.retrieve` that needs torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posbias.api.measuring import Machine, identify, measuring
from posbias.api.prompts import encoder_of
from posbias.corpus.documents import Document
from posbias.corpus.windows import answer_tokens
from posbias.errors import InputError
from posbias.families.config import context_length
from posbias.measure.generation import Generation
from posbias.measure.profile import ProfileMeasurement
from posbias.models.source import ModelSource
from posbias.retrieval.outcomes import scored
from posbias.retrieval.scoring import Scorer
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_DECODING_TOKENS = {"cpu": 8192, "cuda": 131_072}


class LocalModel:
    def __init__(self, run: Run, model: Any, tokenizer: Any, revision: str | None, trust: bool, **machine: Any) -> None:
        self._run, self._machine = run, Machine(**machine)
        self._source = ModelSource(model, tokenizer, revision, trust)
        identify(run, self._source, self._machine)
        self._encoder = encoder_of(self._source.tokenizer)
        self._chat = bool(getattr(self._source.tokenizer, "chat_template", None))
        run.require({"chat_template": self._chat})

    def _final(self, text: str) -> str:
        if not self._chat:
            return text
        messages = [{"role": "user", "content": text}]
        return str(self._source.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))

    def _encode(self, final: str) -> list[int]:
        # A chat template writes the start token itself.
        return [*(() if self._chat else self._encoder.start), *self._encoder.encode(final)]

    def count_tokens(self, text: str) -> int:
        return len(self._encode(self._final(text)))

    def check_length(self, length: int) -> None:
        self._source.check_length(length)

    def tokenised(self, prompt: Row, max_new_tokens: int) -> Row:
        """The prompt with its tokens and its item's place among them. One that does not fit is refused."""
        text, (start, stop) = prompt["prompt"], prompt["span"]
        final = self._final(text)
        tokens = self._encode(final)
        answer = answer_tokens(Document(final, "the prompt", self._chat), prompt["answers"][0], self._encoder)
        limit, reply = context_length(self._source.config), max(max_new_tokens, len(answer))
        if limit and len(tokens) + reply > limit:
            raise InputError(
                f"A prompt of {len(tokens):,} tokens and a reply of {reply} do not fit the {limit:,} of "
                f"{self._source.name}. Lower --items, --length or --max-new-tokens."
            )
        lead = text[:stop].lstrip()  # templates may trim their content
        end = final.find(lead) + len(lead) if lead in final else final.find(text[start:stop]) + stop - start
        first, last = (len(self._encode(final[:at].rstrip(" "))) for at in (end - (stop - start), end))
        return {
            **prompt,
            "tokens": np.array(tokens),
            "answer_tokens": np.array(answer),
            "token_start": first,
            "token_stop": max(last, first + 1),
            "token_count": len(tokens),
        }

    def answer(self, prompts: Sequence[Row], scorer: Scorer, max_new_tokens: int, influence: int, slots: int) -> None:
        """Add replies to all rows, and the gradient to the first `influence`."""
        with measuring(self._run, self._source, self._machine, prompts, trial=False) as ready:
            subject = ready.subject
            fitting = _DECODING_TOKENS.get(subject.device.type, 8192) // max(len(p["tokens"]) for p in prompts)
            size = self._machine.batch_size or max(min(fitting, 64) // slots, 1) * slots
            generation = Generation(subject.model, self._source.tokenizer, max_new_tokens, shared=not subject.refusal)
            batched = replace(ready.batched(generation), size=size, ragged=True)
            with subject.untapped():
                self._run.measure(prompts, scored(batched, scorer), gives="outcome", batch_size=size, label="Asking")

            def gradient(batch: Sequence[Row]) -> Measured:
                return Measured([{"gradient": row["gradient"]} for row in ProfileMeasurement(subject)(batch).rows])

            ready.measure(prompts[:influence], gradient, gives="gradient", label="Measuring influence")
