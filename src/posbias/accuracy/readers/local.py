"""Replies from a model on this machine, with the log-probability of the right answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from posbias.accuracy.readers.base import Decoding, Reader, ReaderOptions, Replies
from posbias.accuracy.readers.prompter import Prompter
from posbias.accuracy.tasks.base import Task
from posbias.corrections.loading import model_correction
from posbias.corrections.prompts.calibrated import calibrated_attention
from posbias.errors import NotApplicable, PosbiasError, first_line
from posbias.models.batching import Batched
from posbias.models.blocks import Untappable
from posbias.models.calling import rope_switch
from posbias.models.cpu.fast import fast_layers
from posbias.models.decoding import shared_prefix
from posbias.models.decoding.generation import Decoded, decode_alone, log_probability, reply_alone, stop_tokens
from posbias.models.dtypes import dtype_name
from posbias.models.families.config import context_length
from posbias.models.loading.machine import identify, loaded, machine_of, uses_onednn
from posbias.models.loading.source import ModelSource
from posbias.models.memory import is_out_of_memory
from posbias.models.patching import evaluating, patched
from posbias.models.subject import Subject
from posbias.runs.logbook import Logbook
from posbias.runs.storage.rows import Measured
from posbias.runs.team import aligned_batches
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.scoring.room import SOME_ROOM, more_room

_DECODING_TOKENS, _DECODING_BYTES, _MOST_DECODED = {"cpu": 8192, "cuda": 131_072}, 1.2e9, 64
"""A batch takes as many tokens as the first gives its device, or more if their cache stays within the second."""
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Local(Reader):
    has_weights = has_limit = True

    @staticmethod
    def accepts(options: ReaderOptions) -> bool:
        return True

    def __init__(self, logbook: Logbook, options: ReaderOptions, task: Task) -> None:
        super().__init__(logbook, options, task)
        model = DEFAULT_MODEL if options.model is None else options.model
        self.source = source = ModelSource(model, options.tokenizer, options.revision, options.trust_remote_code)
        self.machine = machine_of(options.dtype, options.device, options.device_map, options.batch_size)
        self._correction = model_correction(options.correction)
        identify(logbook, source, self.machine, self._correction)
        source.check_length(max(task.lengths, default=0))
        chat_template, variables = options.chat_template, options.variables
        self.prompter = Prompter(logbook, source, self.system, chat_template=chat_template, template_options=variables)
        self.name, self.ruler, self.margin = source.name, self.prompter.ruler, self.prompter.margin
        self.opens_reasoning = self.prompter.opens_reasoning
        logbook.note(shared_prefix=logbook.recall("shared_prefix"))

    def prepared(self, prompt: Row) -> Row:
        row = self.prompter.prepared(super().prepared(prompt))
        self.source.check_vocabulary(int(max(row["tokens"].max(), row["answer_tokens"].max())))
        return row

    def room(self, prompts: Sequence[Row]) -> int | None:
        limit = context_length(self.source.config)
        return limit - max(prompt["token_count"] for prompt in prompts) if limit else None

    def recheck(self, saved: Sequence[Row], seed: int, *, is_gate: bool = False) -> None:
        """The weights are compared when they are loaded, and they decide the replies."""

    @contextmanager
    def opened(self, source: ModelSource | None = None, recorded_as: str = "weights") -> Iterator[None]:
        """Load, freeze and tune the model, or in its place another `source` that takes the same prompts."""
        with self.loaded(source, recorded_as) as model, self.tuned(model):
            yield

    def loaded(self, source: ModelSource | None = None, recorded_as: str = "weights") -> AbstractContextManager[Any]:
        return loaded(self.logbook, source or self.source, self.machine, self._correction, recorded_as=recorded_as)

    @contextmanager
    def tuned(self, model: Any) -> Iterator[None]:
        subject = Subject(model)
        self.logbook.require(dtype=dtype_name(subject.dtype))
        onednn = uses_onednn(self.logbook, subject.device, subject.dtype)
        with evaluating(model), fast_layers(model, onednn=onednn), patched(self, "model", model):
            yield

    @contextmanager
    def attention(self) -> Iterator[Callable[[str, Sequence[str]], list[float]]]:
        try:
            with calibrated_attention(self.model, self.source.tokenizer) as scores:
                yield scores
        except Untappable as reason:
            raise NotApplicable(reason) from reason

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        batched = self._batched(list(prompts.values()), decoding)
        batches = aligned_batches(list(prompts), left, batched.size)
        for batch, new in self.logbook.team.shared(batches, lambda own: batched([prompts[index] for index in own])):
            yield dict(zip(batch, new.rows, strict=True))

    def _batched(self, prompts: Sequence[Row], decoding: Decoding) -> Batched:
        """Take the fastest way to the replies that agrees with `generate`."""
        model, steps, bare = self.model, decoding.limit, decoding.is_bare
        subject, stops = Subject(model), stop_tokens(model, self.source.tokenizer)
        shared = self.logbook.team.first(lambda: shared_prefix.agrees(model, prompts, steps))
        self.logbook.note(shared_prefix=shared)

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
                return Measured(decoded(batch, steps) if decoding.is_fixed else with_room(batch, steps))
            except Exception as error:  # each family fails in its own way
                if is_out_of_memory(error) or isinstance(error, PosbiasError):
                    raise
                raise PosbiasError(
                    f"{self.source.name} cannot generate ({first_line(error)}). Check that transformers' own "
                    "`generate` runs it with this --dtype and --device."
                ) from error

        asked = self.machine.batch_size
        size = (asked or self._batch_size(subject, prompts, steps)) if shared else 1
        return Batched(replies, subject, size, asked is None, self.logbook.tell, ragged=True)

    def _more_room(self, prompt: Row, reply: Row) -> int | None:
        """Give the limit with which to ask again, as far as the context allows."""
        has_answered = partial(self.task.has_answered, prompt=prompt, is_chat=self.prompter.is_chat)
        if not (more := more_room(prompt, reply, has_answered, opened=self.opens_reasoning)):
            return None
        room = self.room([prompt])
        more = more if room is None else min(more, room)
        return more if more > reply["max_new_tokens"] else None

    def _batch_size(self, subject: Subject, prompts: Sequence[Row], steps: int) -> int:
        """In whole trials, whose prompts share their prefixes."""
        within = int(_DECODING_BYTES / shared_prefix.token_bytes(subject.model, prompts[0]))
        tokens = max(_DECODING_TOKENS.get(subject.device.type, 8192), within)
        slots = len(prompts[0].get("labels", ())) or self.task.positions
        fitting = min(tokens // (max(len(prompt["tokens"]) for prompt in prompts) + steps), _MOST_DECODED)
        return int(max(fitting // slots, 1) * slots)

    def _text_row(self, tokens: list[int], stops: set[int]) -> Row:
        stopped = tokens[-1] in stops
        return {"reply": self.prompter.text(tokens[: -1 if stopped else None]), "ended": "stop" if stopped else "limit"}

    def _bare_row(self, tokens: list[int], stops: set[int]) -> Row:
        return {**self._text_row(tokens, stops), "reply_tokens": np.array(tokens)}

    def _row(self, prompt: Row, decoded: Decoded, stops: set[int]) -> Row:
        row, found = self._text_row(decoded.reply, stops), log_probability(prompt, decoded)
        if self.opens_reasoning or answer_of(row["reply"]) != row["reply"]:
            return row  # after reasoning, the start of the reply is not where the answer goes
        if "label_tokens" in prompt:
            logs = decoded.answer_logits[-1].cpu().double().log_softmax(dim=-1)
            return {**row, "label_log_probabilities": logs[prompt["label_tokens"]].clamp(min=-1e4).tolist()}
        return row if "labels" in prompt else {**row, "log_probability": found}


READER = Local
