"""Replies from a model on this machine, with the log-probability of the right answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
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
from posbias.models.cpu.attention import fast_attention, fast_route
from posbias.models.cpu.fast import fast_layers
from posbias.models.cpu.switch import rounding
from posbias.models.cpu.timing import bfloat16_speedup
from posbias.models.decoding.batches import batch_sizes
from posbias.models.decoding.checks import sharing_of
from posbias.models.decoding.generation import Decoded, ReplyRequest, decode_alone, log_probability, stop_tokens
from posbias.models.decoding.shared_prefix import Sharing, decode_together
from posbias.models.devices import changing_shapes
from posbias.models.dtypes import dtype_name
from posbias.models.families.config import context_length
from posbias.models.loading.machine import identify, loaded, machine_of, uses_onednn
from posbias.models.loading.source import ModelSource
from posbias.models.memory import has_room_for_copies, is_out_of_memory, reusing_freed_memory
from posbias.models.patching import evaluating, patched
from posbias.models.subject import Subject
from posbias.runs.logbook import Logbook
from posbias.runs.storage.rows import Measured
from posbias.runs.team import aligned_batches
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.scoring.room import more_room

_WORTH_16_BITS = 1.3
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
        machine = machine_of(options.dtype, options.device, options.device_map, options.batch_size)
        self.machine = replace(machine, only_generates=True)
        self._correction = model_correction(options.correction)
        identify(logbook, source, self.machine, self._correction)
        source.check_length(max(task.lengths, default=0))
        chat_template, variables = options.chat_template, options.variables
        self.prompter = Prompter(logbook, source, self.system, chat_template=chat_template, template_options=variables)
        self.name, self.ruler, self.margin = source.name, self.prompter.ruler, self.prompter.margin
        self.opens_reasoning = self.prompter.opens_reasoning
        logbook.note(shared_prefix=logbook.recall("shared_prefix"))
        self._way: Sharing | None = None
        self._is_tried = self.onednn = False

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
        self.onednn = uses_onednn(self.logbook, subject.device, subject.dtype)
        layers = fast_layers(model, onednn=self.onednn, packs=has_room_for_copies(model))
        with evaluating(model), layers, changing_shapes(), reusing_freed_memory(), patched(self, "model", model):
            yield

    @contextmanager
    def for_fitting(self, *, is_rough: bool) -> Iterator[None]:
        """Take the faster attention of a CPU, and if the work `is_rough` its 16-bit products where those pay."""

        def pays() -> bool:
            return self.onednn and bfloat16_speedup(Subject(self.model).device, True) > _WORTH_16_BITS

        in_16_bits = is_rough and self.logbook.choose("fit_products_in_bfloat16", pays)
        route = fast_route(self.model) if self.onednn else None
        attention = fast_attention(self.model, route, onednn=True) if route else nullcontext()
        with attention, rounding("bfloat16" if in_16_bits else "float32"):
            yield

    @contextmanager
    def attention(self) -> Iterator[Callable[[str, Sequence[str]], list[float]]]:
        try:
            with calibrated_attention(self.model, self.source.tokenizer) as scores:
                yield scores
        except Untappable as reason:
            raise NotApplicable(reason) from reason

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        asked, sharing = list(prompts.values()), self._sharing(next(iter(prompts.values())), decoding)
        sizes = [1] * len(asked)
        if sharing:
            tokens, size = [row["tokens"] for row in asked], self.machine.batch_size
            sizes = self.logbook.team.first(lambda: batch_sizes(self.model, tokens, sharing, size))
        batches = aligned_batches(list(prompts), left, sizes)
        decode, is_adaptive = partial(self._decoded, decoding, sharing), self.machine.batch_size is None
        batched = Batched(decode, Subject(self.model), max(sizes), is_adaptive, self.logbook.tell, ragged=True)
        for batch, new in self.logbook.team.shared(batches, lambda own: batched([prompts[index] for index in own])):
            yield {index: self.metered(prompts[index], row) for index, row in zip(batch, new.rows, strict=True)}

    def _sharing(self, prompt: Row, decoding: Decoding) -> Sharing | None:
        """The trial is made once, at the length of the run's longest prompt. No correction changes its result."""
        if not self._is_tried:
            trial = partial(sharing_of, self.model, prompt["tokens"].tolist(), decoding.longest, decoding.limit)
            self._way, self._is_tried = self.logbook.team.first(lambda: trial(onednn=self.onednn)), True
            self.logbook.note(shared_prefix=self._way is not None)
        return self._way

    def _decoded(self, decoding: Decoding, sharing: Sharing | None, batch: Sequence[Row]) -> Measured:
        model, stops = self.model, stop_tokens(self.model, self.source.tokenizer)
        requests = [self._request(prompt, decoding) for prompt in batch]
        try:
            if sharing:
                decoded = decode_together(model, requests, stops, sharing)
            else:
                decoded = [decode_alone(model, request, stops) for request in requests]
        except Exception as error:  # each family fails in its own way
            if is_out_of_memory(error) or isinstance(error, PosbiasError):
                raise
            raise PosbiasError(
                f"{self.source.name} cannot generate ({first_line(error)}). Check that transformers' own "
                "`generate` runs it with this --dtype and --device."
            ) from error
        return Measured([self._row(prompt, one, stops) for prompt, one in zip(batch, decoded, strict=True)])

    def _request(self, prompt: Row, decoding: Decoding) -> ReplyRequest:
        request = ReplyRequest(prompt["tokens"].tolist(), prompt["answer_tokens"].tolist(), decoding.limit)
        request = replace(request, answer=[]) if decoding.is_bare else request
        return request if decoding.is_fixed else replace(request, more_room=partial(self._more_room, prompt))

    def _more_room(self, prompt: Row, tokens: list[int]) -> int | None:
        """Give the limit up to which a reply goes on, as far as the context allows."""
        has_answered = partial(self.task.has_answered, prompt=prompt, is_chat=self.prompter.is_chat)
        reply = {"reply": self.prompter.text(tokens), "ended": "limit", "max_new_tokens": len(tokens)}
        if not (more := more_room(prompt, reply, has_answered, opened=self.opens_reasoning, goes_on=True)):
            return None
        room = self.room([prompt])
        more = more if room is None else min(more, room)
        return more if more > len(tokens) else None

    def _row(self, prompt: Row, decoded: Decoded, stops: set[int]) -> Row:
        tokens, logits = decoded.reply.tokens, decoded.answer_logits
        stopped = tokens[-1] in stops
        row: Row = {
            "reply": self.prompter.text(tokens[: -1 if stopped else None]),
            "ended": "stop" if stopped else "limit",
            "max_new_tokens": decoded.reply.limit,
        }
        if logits is None:
            return {**row, "reply_tokens": np.array(tokens)}
        of_the_answer = log_probability(prompt["answer_tokens"], logits)
        if self.opens_reasoning or answer_of(row["reply"]) != row["reply"]:
            return row  # after reasoning, the start of the reply is not where the answer goes
        if "label_tokens" in prompt:
            logs = logits[-1].cpu().double().log_softmax(dim=-1)
            return {**row, "label_log_probabilities": logs[prompt["label_tokens"]].clamp(min=-1e4).tolist()}
        return row if "labels" in prompt else {**row, "log_probability": of_the_answer}


READER = Local
