"""Replies from an OpenAI-compatible server, and the checks that those are the model's and not the server's doing."""

from collections.abc import Sequence
from contextlib import closing
from secrets import randbelow
from typing import Any

from posbias.retrieval.answerers.client import Client
from posbias.retrieval.answerers.dialect import LIMIT_FIELDS, Dialect
from posbias.retrieval.answerers.dispatch import Dispatch
from posbias.retrieval.answerers.limits import Limits
from posbias.retrieval.answerers.recheck import check_unchanged
from posbias.retrieval.answerers.truncation import with_cuts_marked
from posbias.retrieval.counting import Ruler, estimated_tokens, ruler_of
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_COUNTING_LIMIT, _LEAD = 32, 8
_SCALES = (0.45, 5.0)
"""Outside this range of its tokens to one of our estimate, a server does not count with a tokenizer."""


class Server:
    def __init__(
        self, run: Run, client: Client, model: str, tokenizer: Any, *, extra_body: dict[str, Any], concurrency: int
    ) -> None:
        self._run, self._secrets, address = run, client.address.secrets, client.address
        self._dispatch = Dispatch(run, client, Dialect(run, model, extra_body, chat=client.chat), concurrency)
        self.margin = 256 if client.chat else 32
        fields = {name: value for name, value in extra_body.items() if name not in LIMIT_FIELDS}
        run.require({"model": model, "tokens_estimated": tokenizer is None, "base_url": address.public})
        run.require({"extra_body": self._secrets.in_value(fields), "chat_template": client.chat})
        run.require({"hidden_parts_of_the_request": address.digest})
        run.masked = self._masked
        if "token_scale" in run.earlier:
            run.settings["token_scale"] = run.earlier["token_scale"]
        self.ruler = ruler_of(tokenizer).after(run.settings["system"])
        if tokenizer is None:
            before = self.ruler.before
            self.ruler = Ruler(self._estimate, lambda text: before + self._estimate(text) + self._scale[1], before)

    def _masked(self, row: Row) -> Row:
        if "reply" not in row:
            return row
        return {**row, "reply": self._secrets.in_reply(row["reply"], " ".join([row["prompt"], *row["answers"]]))}

    @property
    def _scale(self) -> tuple[float, int]:
        """The server's tokens for each one of our estimate, and those that its chat template adds."""
        factor, added = self._run.settings.get("token_scale", (1.0, 0))
        return factor, added

    def _estimate(self, text: str) -> int:
        return round(self._scale[0] * estimated_tokens(text))

    @property
    def needs_calibration(self) -> bool:
        settings = self._run.settings
        return settings["tokens_estimated"] and "token_scale" not in settings and not self._run.is_dry

    def calibrate(self, short: str, long: str) -> None:
        """Scale the estimates to the server's counts of two prompts, if it gives any."""
        self._run.settings["token_scale"] = [1.0, 0]
        few, many = map(estimated_tokens, (short, long))
        if many > few and (least := self._count(short)) and (most := self._count(long)):
            factor = (most - least) / (many - few)
            if _SCALES[0] <= factor <= _SCALES[1]:
                added = round(least - factor * (few + _LEAD)) - self.ruler.before
                self._run.settings["token_scale"] = [factor, max(added, 0)]

    def _count(self, text: str) -> int | None:
        """The server's count of a prompt. A new first line keeps it from leaving out what it has cached."""
        lead = " ".join(str(randbelow(10)) for _ in range(_LEAD))
        probe = {"prompt": f"{lead}\n{text}", "document": 0, "length": None, "max_new_tokens": _COUNTING_LIMIT}
        return self._again([{**probe, "token_count": 0}])[0].get("server_tokens")

    def _again(self, rows: Sequence[Row]) -> list[Row]:
        """New replies to `rows`, each under its own token limit. They are not saved."""
        replies = dict(self._dispatch.arrivals(rows, range(len(rows)), None))
        return [replies[index] for index in range(len(rows))]

    def prepared(self, prompt: Row) -> Row:
        return prompt

    def room(self, prompts: Sequence[Row]) -> None:
        return None

    def recheck(self, saved: Sequence[Row], *, is_gate: bool = False) -> None:
        def again(rows: Sequence[Row]) -> list[Row]:
            return [self._masked({**row, **reply}) for row, reply in zip(rows, self._again(rows), strict=True)]

        self._run.team.first(lambda: check_unchanged(self._run, saved, again, "server"))

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        run = self._run

        def ask() -> Measured:
            left = run.missing(prompts, "reply")
            with closing(self._dispatch.arrivals(prompts, left, Limits(run, max_new_tokens))) as arrivals:
                run.collect(prompts, arrivals, left=len(left), label="Asking")
            rows = run.measured.rows
            return Measured(with_cuts_marked(rows[: len(prompts)], self._count) + rows[len(prompts) :])

        run.measured = run.team.first(ask)  # further processes would only multiply --concurrency
        if not run.settings["greedy"]:
            run.warn(
                "Decoding was not greedy, since the requests did not set a temperature of 0. The intervals include "
                "that noise, and a second run will not give the same replies."
            )
        rows = run.measured.rows
        if any("labels" in row for row in rows) and not any("label_log_probabilities" in row for row in rows):
            run.tell("The server gave no log-probabilities of the letters, so there are no figures by probability.")
