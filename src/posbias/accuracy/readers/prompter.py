"""The tokens that a local model reads for a prompt, chat template and all, and the text of those that it writes."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.readers.base import after_system
from posbias.accuracy.readers.chat import Chat, at_time, shows_date, template_of
from posbias.accuracy.tasks.dialogue import Dialogue
from posbias.corpus.documents import Document
from posbias.corpus.windows import answer_tokens, encoder_of
from posbias.errors import InputError
from posbias.models.decoding.trees import common_length
from posbias.models.loading.source import ModelSource
from posbias.runs.logbook import Logbook
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.scoring.reasoning import MARKER

_MARGIN, _REASONING_MARGIN = 32, 2048
_ENDING = 256
"""The characters of a prompt that decide how an answer after it is tokenised."""


class Prompter:
    def __init__(
        self,
        logbook: Logbook,
        source: ModelSource,
        system: str | None,
        *,
        chat_template: bool,
        template_options: dict[str, Any],
    ) -> None:
        self._logbook, self._revision, self._system = logbook, source.revision, system
        self._tokenizer, self._encoder = source.tokenizer, encoder_of(source.tokenizer)
        self._chat = self._chat_of(chat_template, template_options)
        self.ruler = Ruler(lambda text: len(self._encoder.encode(text)), lambda text: len(self.prompt_tokens(text)))
        self.margin = _REASONING_MARGIN if self._chat and self._chat.may_reason else _MARGIN
        self.is_chat, self.opens_reasoning = bool(self._chat), bool(self._chat and self._chat.opens_reasoning)
        logbook.note(opens_reasoning=self.opens_reasoning)
        if self._chat and self._chat.may_reason:
            (logbook.warn if self._chat.opens_reasoning else logbook.tell)(
                f"The chat template lets the model think first, so by default a reply may take {self.margin:,} more "
                """tokens, if they fit. Many models skip that with --template-options '{"enable_thinking": false}'."""
            )

    def _chat_of(self, wanted: bool, options: dict[str, Any]) -> Chat | None:
        logbook, template = self._logbook, template_of(self._tokenizer, self._revision) if wanted else None
        if options and not template:
            raise InputError("--template-options is for a chat template, and none is in use. Leave it out.")
        logbook.require(chat_template=bool(template), template_options=options)
        if not template:
            return None
        logbook.note(chat_template_digest=fingerprint([{"template": template}]))
        if shows_date(template):
            time = logbook.choose("template_time", lambda: datetime.now().isoformat(timespec="seconds"))
            template = at_time(template, datetime.fromisoformat(time))
        if unused := [name for name in options if name not in template]:
            logbook.warn(f"The chat template has no variable {unused[0]}, so that option may change nothing.")
        return Chat(self._tokenizer, template, options, self._system)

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
        start = len(self.text(tokens)) - answer_length
        count = bisect_right(range(1, len(tokens)), start, key=lambda count: len(self.text(tokens[:count])))
        return tokens[:count], tokens[count:]

    def _following(self, final: str, reply: str) -> list[int]:
        return answer_tokens(Document(final[-_ENDING:], "the prompt", self._chat is not None), reply, self._encoder)

    def prepared(self, prompt: Row) -> Row:
        """The prompt with its tokens, those of its answer, and its item's exact place among them."""
        text, (start, stop) = prompt["prompt"], prompt["span"]
        final = self._final(text)
        if self._chat and isinstance(text, Dialogue):
            without = self._chat(text if text.without_item is None else text.without_item)
            begin = min(common_length(list(final), list(without)), len(final) - 1)
            end = begin + len(final) - len(without)
            if text.tools and not self._chat.takes_tools:
                self._logbook.warn("The chat template takes no tools, so they are listed in a system message.")
        else:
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

    def text(self, tokens: list[int]) -> str:
        """Without special tokens, but for those that mark reasoning."""
        decode = self._tokenizer.decode
        if not MARKER.search(decode(tokens)):
            return str(decode(tokens, skip_special_tokens=True))
        return str(decode([t for t in tokens if decode([t], skip_special_tokens=True) or MARKER.search(decode([t]))]))
