"""Replies from an OpenAI-compatible server, and the checks that those are the model's and not the server's doing."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from secrets import randbelow
from typing import Any

from posbias.accuracy.columns import PLAIN, columns_in
from posbias.accuracy.counting import Ruler, estimated_tokens
from posbias.accuracy.readers.base import AT_A_TIME, LIMIT_FIELDS, Decoding, Reader, ReaderOptions, Replies
from posbias.accuracy.readers.http.address import Address
from posbias.accuracy.readers.http.client import Client
from posbias.accuracy.readers.http.dialect import Dialect
from posbias.accuracy.readers.http.dispatch import Dispatch, FailuresInARow
from posbias.accuracy.readers.http.limits import Limits
from posbias.accuracy.readers.http.truncation import CutCheck
from posbias.accuracy.scores import LOST
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Trial
from posbias.errors import CannotResume, InputError
from posbias.runs.logbook import Logbook
from posbias.schema import Row
from posbias.values import check_count, check_number

_COUNTING_LIMIT, _LEAD = 32, 8
_SCALES = (0.45, 5.0)
"""Outside this range of its tokens to one of our estimate, a server does not count with a tokenizer."""
_UNSCALED = [1.0, 0]
_SAMPLE = 1200
"""So many estimated tokens are enough to be typical of the text, and few enough for any server to read whole."""


class Server(Reader):
    has_limit = True
    default_budget, checks = 3_000_000, 3

    @staticmethod
    def accepts(options: ReaderOptions) -> bool:
        return options.base_url is not None

    @classmethod
    def check(cls, options: ReaderOptions, task: TaskOptions) -> None:
        if not isinstance(options.model, str):
            raise InputError("--base-url needs the name that the server knows the model by. Give it as MODEL.")
        super().check(options, task)

    def __init__(self, logbook: Logbook, options: ReaderOptions, task: Task) -> None:
        super().__init__(logbook, options, task)
        body = {**({"chat_template_kwargs": options.variables} if options.variables else {}), **options.body}
        fields = {name: value for name, value in body.items() if name not in LIMIT_FIELDS}
        address = Address(str(options.base_url), options.api_key_env, fields)
        is_chat = options.chat_template and not address.names_completions
        timeout, retries = (
            check_number("--timeout", options.timeout, 0.001),
            check_count("--retries", options.retries, 0),
        )
        self.name, self.margin, self._secrets = options.model, 256 if is_chat else 32, address.secrets
        self._dialect = Dialect(logbook, self.name, self.system, body, is_chat=is_chat)
        self._dispatch = Dispatch(
            Client(address, is_chat, timeout, retries),
            self._dialect,
            self.meter,
            options.at_a_time(AT_A_TIME),
            shortest=min(task.lengths, default=None),
            is_estimating=self.is_estimating,
        )
        self._limits: Limits | None = None
        self._answered: Row | None = None
        """The server has answered this row, which therefore shows whether it still works."""
        self._cuts = CutCheck(self._count, task.is_roughly_right)
        self._public = address.public
        logbook.require(model=self.name, base_url=address.public)
        logbook.require(extra_body=self._secrets.in_value(fields), chat_template=is_chat)
        logbook.require(hidden_parts_of_the_request=address.digest)
        self._scale: list[float] | None = logbook.recall("token_scale")
        """It has the server's tokens for each one of our estimate, and those that its chat template adds."""
        if self._scale:
            logbook.note(token_scale=self._scale)
        if self.is_estimating:
            self.ruler = Ruler(self._estimate, self._estimate_prompt, self.ruler.before)

    def masked(self, row: Row) -> Row:
        keys = [key for column in (PLAIN, *columns_in(row)) if (key := column.key("reply")) in row]
        shown = " ".join([row["prompt"], *row["answers"]]) if keys else ""
        return {**row, **{key: self._secrets.in_reply(row[key], shown) for key in keys}}

    def without_secrets(self) -> dict[str, Any]:
        """An address that is not recorded whole is left for the user to fill in."""
        options = self.options
        limits = {name: value for name, value in options.body.items() if name in LIMIT_FIELDS}
        return {
            "base_url": self._public if self._public == str(options.base_url).strip() else "URL",
            "api_key_env": options.api_key_env if (options.api_key_env or "") in os.environ else None,
            "extra_body": {**self._secrets.in_value(options.body), **limits} or None,
            "template_options": self._secrets.in_value(options.variables) or None,
        }

    def _estimate(self, text: str) -> int:
        return round((self._scale or _UNSCALED)[0] * estimated_tokens(text))

    def _estimate_prompt(self, text: str) -> int:
        return self.ruler.before + self._estimate(text) + int((self._scale or _UNSCALED)[1])

    def calibrate(self, trial: Trial) -> bool:
        """Scale the estimates to the server's counts of two short prompts, if it gives any."""
        if not (self.task.lengths and self.is_estimating) or self._scale or self.logbook.is_dry:
            return False
        taken, size = [], 0
        for item in trial.others():
            taken.append(item)
            if (size := size + estimated_tokens(item)) > min(_SAMPLE, min(self.task.lengths) / 2):
                break
        short, long = (self.task.wording.text(trial.question, [*others, *trial.relevant]) for others in ([], taken))
        few, many, self._scale = estimated_tokens(short), estimated_tokens(long), _UNSCALED
        if many > few and (least := self._count(short)) and (most := self._count(long)):
            factor = (most - least) / (many - few)
            if _SCALES[0] <= factor <= _SCALES[1]:
                self._scale = [factor, max(round(least - factor * (few + _LEAD)) - self.ruler.before, 0)]
        self.logbook.note(token_scale=self._scale)
        return True

    def _count(self, text: str) -> int | None:
        """Give the server's count of a prompt. A new first line keeps it from leaving out what it has cached."""
        lead = " ".join(str(randbelow(10)) for _ in range(_LEAD))
        probe = {"prompt": f"{lead}\n{text}", "document": 0, "length": None, "max_new_tokens": _COUNTING_LIMIT}
        return self._again([{**probe, "token_count": self.ruler.count_prompt(text)}])[0].get("server_tokens")

    def _again(self, rows: Sequence[Row]) -> list[Row]:
        """Give new replies to `rows`, each under its own token limit. They are not saved."""
        batches = self._dispatch.replies(dict(enumerate(rows)), range(len(rows)), None)
        replies = {index: reply for batch in batches for index, reply in batch.items()}
        return [replies[index] for index in range(len(rows))]

    def recheck(self, saved: Sequence[Row], seed: int, *, is_gate: bool = False) -> None:
        self._dispatch.remember(saved)
        self._recheck(saved, seed, self._again)

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        self._dispatch.remember(prompts.values())
        grows = not decoding.is_fixed and bool(self._dialect.limit_field)
        self._limits = self._limits or Limits(self.logbook, self.task, decoding.limit, grows, self._dialect.is_chat)
        # Further processes would only multiply --concurrency.
        return self.logbook.team.from_first(self._replies(prompts, dict.fromkeys(left), decoding.may_be_rejected))

    def _replies(self, prompts: Mapping[int, Row], left: dict[int, None], may_be_rejected: bool) -> Replies:
        while left:
            try:
                with closing(self._dispatch.replies(prompts, list(left), self._limits)) as batches:
                    for batch in batches:
                        yield batch
                        for index in batch:
                            del left[index]
            except FailuresInARow:
                if not (may_be_rejected and self._answered) or self._again([self._answered])[0]["ended"] == "failed":
                    raise

    def reviewed(self, rows: Sequence[Row]) -> Sequence[Row]:
        self._dispatch.remember(rows)
        self._answered = self._answered or next((row for row in rows if row.get("ended", "failed") not in LOST), None)
        if not self._dialect.is_greedy:
            self.logbook.warn(
                "Decoding was not greedy, since the requests did not set a temperature of 0. The intervals include "
                "that noise, and a second run will not give the same replies."
            )
        if any("labels" in row for row in rows) and not any("label_log_probabilities" in row for row in rows):
            self.logbook.tell(
                "The server gave no log-probabilities of the letters, so there are no figures by probability."
            )
        offered = [row for row in rows if "tools" in row and row.get("server_tokens") and self._dialect.is_chat]
        if offered and all(row["server_tokens"] < row["fewest_tokens"] and "{" not in row["reply"] for row in offered):
            raise CannotResume(
                "The server leaves the tools out: it counts too few tokens for them, and no reply has a call. Give it "
                "a chat template that takes tools, and pass --overwrite."
            )
        return self.logbook.team.first(lambda: self._cuts.marked(rows))


READER = Server
