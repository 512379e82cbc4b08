"""Replies from a model on this machine, with the log-probability of the right answer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from posbias.corrections import Correction
from posbias.engine.measuring import Machine, identify, loaded, uses_onednn
from posbias.engine.prompts import check_vocabulary
from posbias.errors import PosbiasError, first_line
from posbias.families.config import context_length
from posbias.measure import shared_prefix
from posbias.measure.batching import Batched
from posbias.measure.calibrated import calibrated_attention
from posbias.measure.generation import Decoded, decode_alone, log_probability, reply_alone, stop_tokens
from posbias.models.blocks import Untappable
from posbias.models.calling import rope_switch
from posbias.models.dtypes import dtype_name
from posbias.models.fast import fast_layers
from posbias.models.memory import is_out_of_memory
from posbias.models.patching import evaluating
from posbias.models.source import ModelSource
from posbias.models.subject import Subject
from posbias.replies.reasoning import answer_of
from posbias.replies.room import SOME_ROOM, more_room
from posbias.retrieval.answerers.influence import measure_influence
from posbias.retrieval.answerers.prompter import Prompter
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_DECODING_TOKENS, _DECODING_BYTES, _MOST_DECODED = {"cpu": 8192, "cuda": 131_072}, 1.2e9, 64
"""A batch takes as many tokens as the first gives its device, or more if their cache stays within the second."""


class Local:
    def __init__(
        self,
        run: Run,
        source: ModelSource,
        machine: Machine,
        *,
        chat_template: bool,
        template_options: dict[str, Any],
        influence_trials: int,
        correction: Correction | None = None,
    ) -> None:
        self._run, self.source, self.machine, self._influence_trials = run, source, machine, influence_trials
        self._correction = correction
        identify(run, source, machine, correction)
        source.check_length(max(run.settings["lengths"], default=0))
        self.prompter = Prompter(run, source, chat_template=chat_template, template_options=template_options)
        self.ruler, self.margin = self.prompter.ruler, self.prompter.margin
        run.settings["influence_trials"] = influence_trials

    def prepared(self, prompt: Row) -> Row:
        return self.prompter.prepared(prompt)

    def room(self, prompts: Sequence[Row]) -> int | None:
        limit = context_length(self.source.config)
        return limit - max(prompt["token_count"] for prompt in prompts) if limit else None

    def recheck(self, saved: Sequence[Row], *, is_gate: bool = False) -> None:
        """The weights are compared when they are loaded, and they decide the replies."""

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        run = self._run
        check_vocabulary(self.source, max(int(p[name].max()) for p in prompts for name in ("tokens", "answer_tokens")))
        with loaded(run, self.source, self.machine, self._correction) as model:
            run.settings["shared_prefix"] = run.earlier.get("shared_prefix")
            with self.answering(model):
                if run.missing(prompts, "reply"):
                    replies = self.asking(model, prompts, max_new_tokens)
                    run.measure(prompts, replies, gives="reply", batch_size=replies.size, label="Asking")
            first = [prompt for prompt in prompts if prompt["document"] < self._influence_trials]
            measure_influence(run, model, self.source, self.machine, self.prompter, first)

    def attention_paid(self, cases: Sequence[tuple[str, Sequence[str]]]) -> list[list[float]] | str:
        """For each question with its documents, their calibrated attention; or why the model cannot give that."""
        if not cases:
            return []
        run = self._run
        with loaded(run, self.source, self.machine) as model, self.answering(model):

            def scores() -> list[list[float]] | str:
                found = []
                try:
                    with (
                        calibrated_attention(model, self.source.tokenizer) as of,
                        progress("Ranking", len(cases), quiet=run.quiet) as advance,
                    ):
                        for case in cases:
                            found.append(of(*case))
                            advance(1)
                except Untappable as reason:
                    return str(reason)
                return found

            return run.team.first(scores)

    @contextmanager
    def answering(self, model: Any) -> Iterator[None]:
        """The `loaded` model, frozen and tuned."""
        subject = Subject(model)
        self._run.require({"dtype": dtype_name(subject.dtype)})
        onednn = uses_onednn(self._run, subject.device, subject.dtype)
        with evaluating(model), fast_layers(model, onednn=onednn):
            yield

    def asking(
        self, model: Any, prompts: Sequence[Row], steps: int, *, bare: bool = False, grows: bool = True
    ) -> Batched:
        """The measurement that gives replies to `prompts`, by the fastest way that agrees with `generate`.

        A `bare` reply comes with its tokens, and without the answer's probability, which can take a pass of its own.
        If the limit `grows`, a reply that is cut before its answer is made again with more `steps`.
        """
        run, subject, stops = self._run, Subject(model), stop_tokens(model, self.source.tokenizer)
        shared = run.settings["shared_prefix"] = run.team.first(lambda: shared_prefix.agrees(model, prompts, steps))

        def decoded(batch: Sequence[Row], limit: int) -> list[Row]:
            longest = max(len(prompt["tokens"]) for prompt in batch)
            if shared and (limit == steps or (limit <= SOME_ROOM and longest + limit <= rope_switch(model))):
                pairs = zip(batch, shared_prefix.decode_together(model, batch, limit, stops), strict=True)
                rows = [self._bare_row(one.reply, stops) if bare else self._row(p, one, stops) for p, one in pairs]
            elif bare:
                rows = [self._bare_row(reply_alone(model, prompt, limit, stops), stops) for prompt in batch]
            else:
                rows = [self._row(prompt, decode_alone(model, prompt, limit, stops), stops) for prompt in batch]
            return [{**row, "max_new_tokens": limit} for row in rows]

        def with_room(batch: Sequence[Row], limit: int) -> list[Row]:
            rows = decoded(batch, limit)
            limits = [self._more_room(prompt, row) for prompt, row in zip(batch, rows, strict=True)]
            for more in sorted(set(filter(None, limits))):
                places = [place for place, own in enumerate(limits) if own == more]
                for place, row in zip(places, with_room([batch[place] for place in places], more), strict=True):
                    rows[place] = row
            return rows

        def replies(batch: Sequence[Row]) -> Measured:
            try:
                return Measured(with_room(batch, steps) if grows else decoded(batch, steps))
            except Exception as error:  # each family fails in its own way
                if is_out_of_memory(error) or isinstance(error, PosbiasError):
                    raise
                raise PosbiasError(
                    f"{self.source.name} cannot generate ({first_line(error)}). Check that transformers' own "
                    "`generate` runs it with this --dtype and --device."
                ) from error

        asked = self.machine.batch_size
        size = (asked or self._batch_size(subject, prompts, steps)) if shared else 1
        return Batched(replies, subject, size, asked is None, run.tell, ragged=True)

    def _more_room(self, prompt: Row, reply: Row) -> int | None:
        """The limit with which to ask again, as far as the context allows."""
        settings = self._run.settings
        more = more_room(prompt, reply, chat=settings["chat_template"], opened=settings["opens_reasoning"])
        if settings["max_new_tokens_given"] or not more:
            return None
        room = self.room([prompt])
        more = more if room is None else min(more, room)
        return more if more > reply["max_new_tokens"] else None

    def _batch_size(self, subject: Subject, prompts: Sequence[Row], steps: int) -> int:
        """In whole trials, whose prompts share their prefixes."""
        within = int(_DECODING_BYTES / shared_prefix.token_bytes(subject.model, prompts[0]))
        tokens, slots = max(_DECODING_TOKENS.get(subject.device.type, 8192), within), self._run.settings["positions"]
        fitting = min(tokens // (max(len(prompt["tokens"]) for prompt in prompts) + steps), _MOST_DECODED)
        return int(max(fitting // slots, 1) * slots)

    def _reply(self, tokens: list[int], stops: set[int]) -> Row:
        stopped = tokens[-1] in stops
        return {"reply": self.prompter.text(tokens[: -1 if stopped else None]), "ended": "stop" if stopped else "limit"}

    def _bare_row(self, tokens: list[int], stops: set[int]) -> Row:
        return {**self._reply(tokens, stops), "reply_tokens": np.array(tokens)}

    def _row(self, prompt: Row, decoded: Decoded, stops: set[int]) -> Row:
        row, found = self._reply(decoded.reply, stops), log_probability(prompt, decoded)
        if self._run.settings["opens_reasoning"] or answer_of(row["reply"]) != row["reply"]:
            return row  # after reasoning, the start of the reply is not where the answer goes
        if "label_tokens" in prompt:
            logs = decoded.answer_logits[-1].cpu().double().log_softmax(dim=-1)
            return {**row, "label_log_probabilities": logs[prompt["label_tokens"]].clamp(min=-1e4).tolist()}
        return row if "labels" in prompt else {**row, "log_probability": found}
