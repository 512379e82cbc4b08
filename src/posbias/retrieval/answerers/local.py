"""Replies from a model on this machine, with the log-probability of the right answer and the gradient profile."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from posbias.corpus.documents import Document
from posbias.corpus.windows import answer_tokens
from posbias.corrections import Correction
from posbias.engine.measuring import Machine, identify, loaded, measuring_on, uses_onednn
from posbias.engine.prompts import check_vocabulary, encoder_of
from posbias.errors import InputError, PosbiasError, first_line
from posbias.families.config import context_length
from posbias.measure import shared_prefix
from posbias.measure.answer import answer_norms
from posbias.measure.batching import Batched
from posbias.measure.calibrated import calibrated_attention
from posbias.measure.generation import Decoded, decode_alone, log_probability, reply_alone, stop_tokens
from posbias.measure.profile import ProfileMeasurement
from posbias.models.blocks import Untappable
from posbias.models.fast import fast_layers
from posbias.models.memory import is_out_of_memory
from posbias.models.patching import evaluating
from posbias.models.source import ModelSource, dtype_name
from posbias.models.subject import Subject
from posbias.replies.reasoning import MARKER
from posbias.replies.words import answer_span
from posbias.retrieval.answerers import after_system
from posbias.retrieval.answerers.chat import Chat, at_time, dates_shown, template_of
from posbias.retrieval.counting import Ruler
from posbias.runs.progress import progress
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_DECODING_TOKENS, _DECODING_BYTES, _MOST_DECODED = {"cpu": 8192, "cuda": 131_072}, 1.2e9, 64
"""A batch takes as many tokens as the first gives its device, or more if their cache stays within the second."""
_MARGIN, _REASONING_MARGIN = 32, 2048
_HEADER, _OLDEST_DAYS = 2000, 3660
_ENDING = 256
"""The characters of a prompt that decide how an answer after it is tokenised."""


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
        self._correction, self._system = correction, run.settings.get("system")
        identify(run, source, machine, correction)
        source.check_length(max(run.settings["lengths"], default=0))
        self._tokenizer, self._encoder = source.tokenizer, encoder_of(source.tokenizer)
        self._chat = self._chat_of(chat_template, template_options)
        self.ruler = Ruler(lambda text: len(self._encoder.encode(text)), lambda text: len(self.prompt_tokens(text)))
        self.margin = _REASONING_MARGIN if self._chat and self._chat.may_reason else _MARGIN
        run.settings.update(
            influence_trials=influence_trials, opens_reasoning=bool(self._chat and self._chat.opens_reasoning)
        )
        if self._chat and self._chat.may_reason:
            (run.warn if self._chat.opens_reasoning else run.tell)(
                f"The chat template lets the model think first, so by default a reply may take {self.margin:,} more "
                """tokens, if they fit. Many models skip that with --template-options '{"enable_thinking": false}'."""
            )

    def _chat_of(self, wanted: bool, options: dict[str, Any]) -> Chat | None:
        run, template = self._run, template_of(self._tokenizer, self.source.revision) if wanted else None
        if options and not template:
            raise InputError("--template-options is for a chat template, and none is in use. Leave it out.")
        if template and run.earlier.get("chat_template") is False:
            raise InputError(
                "The output folder holds a run that was made without the model's chat template. Pass "
                "--no-chat-template to extend it, or --overwrite to start afresh."
            )
        run.require({"chat_template": bool(template), "template_options": options})
        if not template:
            return None
        if dates_shown(template, datetime.now()):
            time = run.choose("template_time", partial(self._time_of_rows, template, options))
            template = at_time(template, datetime.fromisoformat(time))
        if unused := [name for name in options if name not in template]:
            run.warn(f"The chat template has no variable {unused[0]}, so that option may change nothing.")
        return Chat(self._tokenizer, template, options, self._system)

    def _time_of_rows(self, template: str, options: dict[str, Any]) -> str:
        """Now; or for rows of the first release, which did not record it, the day that their prompts show."""
        now = datetime.now().replace(microsecond=0)
        for row in self._run.measured.rows[:1]:
            saved = self._tokenizer.decode(row["tokens"][:_HEADER], clean_up_tokenization_spaces=False)
            for time in (now - timedelta(days=days) for days in range(-1, _OLDEST_DAYS)):
                # Rendering compiles the template, so days whose date is not in the prompt are passed over first.
                if any(date in saved for date in dates_shown(template, time)):
                    chat = Chat(self._tokenizer, at_time(template, time), options)
                    if self._encoder.encode(chat(row["prompt"])) == row["tokens"].tolist():
                        return time.isoformat()
        return now.isoformat()

    def _final(self, text: str) -> str:
        return self._chat(text) if self._chat else after_system(self._system, text)

    @property
    def _start(self) -> Sequence[int]:
        return () if self._chat else self._encoder.start  # a chat template writes the start token itself

    def _ids(self, final: str) -> list[int]:
        return [*self._start, *self._encoder.encode(final)]

    def prompt_tokens(self, text: str) -> list[int]:
        return self._ids(self._final(text))

    def plain_tokens(self, text: str) -> list[int]:
        """Of a text that does not go through the chat template."""
        return [*self._encoder.start, *self._encoder.encode(text)]

    def reply_tokens(self, text: str, reply: str) -> list[int]:
        return self._following(self._final(text), reply)

    def worded(self, text: str, reply: str, answer_length: int) -> tuple[list[int], list[int]]:
        """The tokens of a reply to `text` that ends with its answer: those before the answer, and those of it."""
        tokens = self.reply_tokens(text, reply)
        start = len(self._text(tokens)) - answer_length
        count = bisect_right(range(1, len(tokens)), start, key=lambda count: len(self._text(tokens[:count])))
        return tokens[:count], tokens[count:]

    def _following(self, final: str, reply: str) -> list[int]:
        return answer_tokens(Document(final[-_ENDING:], "the prompt", self._chat is not None), reply, self._encoder)

    def prepared(self, prompt: Row) -> Row:
        """The prompt with its tokens, those of its answer, and its item's exact place among them."""
        text, (start, stop) = prompt["prompt"], prompt["span"]
        final = self._final(text)
        lead = text[:stop].lstrip()  # templates may trim their content
        end = final.find(lead) + len(lead) if lead in final else final.find(text[start:stop]) + stop - start
        begin = end - (stop - start)
        if getattr(self._tokenizer, "is_fast", False):
            found = self._tokenizer(final, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            tokens, (opens, closes) = [*self._start, *found["input_ids"]], np.array(found["offset_mapping"]).T
            first, last = (len(self._start) + int(count) for count in (np.argmax(closes > begin), (opens < end).sum()))
        else:
            tokens, (first, last) = self._ids(final), (len(self._ids(final[:at].rstrip(" "))) for at in (begin, end))
        return {
            **prompt,
            "tokens": np.array(tokens),
            **self._answer_tokens(final, prompt),
            "token_start": first,
            "token_stop": max(last, first + 1),
            "token_count": len(tokens),
        }

    def _answer_tokens(self, final: str, prompt: Row) -> Row:
        if "labels" not in prompt:
            return {"answer_tokens": np.array(self._following(final, prompt["answers"][0]))}
        labels = [self._following(final, label) for label in prompt["labels"]]
        # One pass gives the probabilities of all labels only if those differ in their last token alone.
        is_alike = all(one[:-1] == labels[0][:-1] for one in labels) and len({one[-1] for one in labels}) == len(labels)
        ends = {"label_tokens": np.array([one[-1] for one in labels])} if is_alike else {}
        return {"answer_tokens": np.array(labels[prompt["slot"]]), **ends}

    def room(self, prompts: Sequence[Row]) -> int | None:
        limit = context_length(self.source.config)
        return limit - max(prompt["token_count"] for prompt in prompts) if limit else None

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        run = self._run
        check_vocabulary(self.source, max(int(p[name].max()) for p in prompts for name in ("tokens", "answer_tokens")))
        with loaded(run, self.source, self.machine, self._correction) as model:
            run.settings["shared_prefix"] = run.earlier.get("shared_prefix")
            with self.answering(model):
                if run.missing(prompts, "reply"):
                    replies = self.asking(model, prompts, max_new_tokens)
                    run.measure(prompts, replies, gives="reply", batch_size=replies.size, label="Asking")
            self._measure_influence(model, [p for p in prompts if p["document"] < self._influence_trials])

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
                        calibrated_attention(model, self._tokenizer) as of,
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

    def asking(self, model: Any, prompts: Sequence[Row], steps: int, *, bare: bool = False) -> Batched:
        """The measurement that gives replies to `prompts`, by the fastest way that agrees with `generate`.

        A `bare` reply comes with its tokens, and without the answer's probability, which can take a pass of its own.
        """
        run, subject, stops = self._run, Subject(model), stop_tokens(model, self._tokenizer)
        shared = run.settings["shared_prefix"] = run.team.first(lambda: shared_prefix.agrees(model, prompts, steps))

        def alone(prompt: Row) -> Row:
            if bare:
                return self._bare_row(reply_alone(model, prompt, steps, stops), stops)
            return self._row(prompt, decode_alone(model, prompt, steps, stops), stops)

        def together(batch: Sequence[Row]) -> list[Row]:
            pairs = zip(batch, shared_prefix.decode_together(model, batch, steps, stops), strict=True)
            return [self._bare_row(one.reply, stops) if bare else self._row(p, one, stops) for p, one in pairs]

        def replies(batch: Sequence[Row]) -> Measured:
            try:
                return Measured(together(batch) if shared else list(map(alone, batch)))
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

    def _batch_size(self, subject: Subject, prompts: Sequence[Row], steps: int) -> int:
        """In whole trials, whose prompts share their prefixes."""
        within = int(_DECODING_BYTES / shared_prefix.token_bytes(subject.model, prompts[0]))
        tokens, slots = max(_DECODING_TOKENS.get(subject.device.type, 8192), within), self._run.settings["positions"]
        fitting = min(tokens // (max(len(prompt["tokens"]) for prompt in prompts) + steps), _MOST_DECODED)
        return int(max(fitting // slots, 1) * slots)

    def _reply(self, tokens: list[int], stops: set[int]) -> Row:
        stopped = tokens[-1] in stops
        return {"reply": self._text(tokens[: -1 if stopped else None]), "ended": "stop" if stopped else "limit"}

    def _bare_row(self, tokens: list[int], stops: set[int]) -> Row:
        return {**self._reply(tokens, stops), "reply_tokens": np.array(tokens)}

    def _row(self, prompt: Row, decoded: Decoded, stops: set[int]) -> Row:
        row, found = self._reply(decoded.reply, stops), log_probability(prompt, decoded)
        if self._run.settings["opens_reasoning"]:
            return row
        if "label_tokens" in prompt:
            logs = decoded.answer_logits[-1].cpu().double().log_softmax(dim=-1)
            return {**row, "label_log_probabilities": logs[prompt["label_tokens"]].clamp(min=-1e4).tolist()}
        return row if "labels" in prompt else {**row, "log_probability": found}

    def _text(self, tokens: list[int]) -> str:
        """Without special tokens, but for those that mark reasoning."""
        decode = self._tokenizer.decode
        if not MARKER.search(decode(tokens)):
            return str(decode(tokens, skip_special_tokens=True))
        return str(decode([t for t in tokens if decode([t], skip_special_tokens=True) or MARKER.search(decode([t]))]))

    def _influence(self, subject: Subject, prompt: Row, said: tuple[str, int] | None) -> Row:
        """`said` is a reply up to the end of its answer, and that answer's length. Without it the answer comes bare."""
        wording, answer = self.worded(prompt["prompt"], *said) if said else ([], prompt["answer_tokens"].tolist())
        norms = answer_norms(subject, [*prompt["tokens"].tolist(), *wording], answer)
        explained = {"wording": self._text(wording), "explained": self._text(answer)}
        return {"gradient": norms[: len(prompt["tokens"])], **explained}

    def _measure_influence(self, model: Any, prompts: Sequence[Row]) -> None:
        run = self._run
        target = run.choose("influence_target", lambda: "answer")
        if not run.missing(prompts, "gradient"):
            return
        # One wording serves all slots of a trial, so that only the item's place differs between them.
        said = {
            row["document"]: (row["reply"][: span[1]], span[1] - span[0])
            for row in reversed(run.measured.rows[: len(prompts)])
            if (span := answer_span(row["reply"], row["answers"]))
        }
        try:
            with measuring_on(run, model, self.source, self.machine, prompts) as ready:

                def gradient(batch: Sequence[Row]) -> Measured:
                    if target == "first token":
                        rows = ProfileMeasurement(ready.subject)(batch).rows
                        return Measured([{"gradient": row["gradient"]} for row in rows])
                    return Measured([self._influence(ready.subject, p, said.get(p["document"])) for p in batch])

                ready.measure(prompts, gradient, gives="gradient", label="Measuring influence")
        except InputError as error:  # such as quantised weights, which answer but give no gradients
            run.warn(f"The influence could not be measured. {error}")
