"""Keeping a server busy, and knowing when to stop."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from posbias.accuracy.budget import NOT_SENT, Load, Meter, total
from posbias.accuracy.counting import estimated_tokens
from posbias.accuracy.readers.http.client import Client
from posbias.accuracy.readers.http.dialect import Dialect
from posbias.accuracy.readers.http.limits import Limits
from posbias.accuracy.readers.http.logprobs import label_log_probabilities
from posbias.accuracy.readers.http.responses import REJECTED, Fault
from posbias.accuracy.readers.http.tool_names import with_own_names
from posbias.errors import InputError, PosbiasError
from posbias.schema import Row
from posbias.scoring.room import ROOM_TO_THINK, ROOM_TO_WRITE

_MOST_FAILURES_IN_A_ROW = 20
_TEMPLATE_TOKENS = 64
"""A request is allowed for with so many tokens more, since the server's chat template is not ours to count."""
_ALONE_SECONDS = 2.0
"""The first request goes alone for this long, so that a wrong key or name costs one."""
_LANDING_SECONDS = 30.0
"""How long a run that must stop waits for the requests in flight, which are paid for."""


class FailuresInARow(PosbiasError):
    """The server may have broken, or it may only reject these prompts."""


class _Sent(NamedTuple):
    place: int
    body: dict[str, Any]
    limit: int


class Dispatch:
    def __init__(
        self,
        client: Client,
        dialect: Dialect,
        meter: Meter,
        concurrency: int,
        *,
        shortest: int | None,
        is_estimating: bool,
    ) -> None:
        """`shortest` is the lowest `--length`. `is_estimating` says that no tokenizer counted the prompts."""
        self._client, self._dialect, self._meter, self._concurrency = client, dialect, meter, concurrency
        self._shortest, self._is_estimating = shortest, is_estimating
        self._worked = False
        """Whether these settings have ever been answered. Until then, a refusal is taken to be their fault."""
        self._reached = False
        self._least_limit = 0
        """Some servers reject a request whose reply runs out of room."""
        self._forbidden_trials: set[int] = set()

    def remember(self, saved: Iterable[Row]) -> None:
        self._worked |= any(row.get("ended", "failed") != "failed" for row in saved)

    def replies(
        self, prompts: Mapping[int, Row], left: Sequence[int], limits: Limits | None
    ) -> Generator[dict[int, Row], None, None]:
        """The replies to the prompts at the indices `left`. Without `limits`, each has its own `max_new_tokens`.

        A new request goes out only once a reply has been taken, so no more than those in flight can be lost.
        """
        waiting, shortest, trials = deque(left), self._shortest, len({row["document"] for row in prompts.values()})
        rejected = {index for index in left if self._worked and prompts[index].get("status") in (*REJECTED, 403)}
        _to_front(waiting, [index for index in left if prompts[index]["length"] == shortest])
        flying: dict[Future[Row | Fault], _Sent] = {}
        cut_short: dict[int, Row] = {}
        failures = 0

        def taken(sent: _Sent, result: Row | Fault) -> Row | None:
            """The row that `result` gives, or None if the request is to be sent again."""
            nonlocal failures
            prompt = prompts[sent.place]
            if not isinstance(result, Fault):
                self._worked, self._reached, failures = True, True, 0
                cut_short[sent.place] = row = self._reply(prompt, sent, result)
                return None if limits and limits.rise_for(prompt, row) else cut_short.pop(sent.place)
            if result.needs_room and sent.limit < ROOM_TO_THINK and (not limits or limits.grows):
                self._least_limit = ROOM_TO_WRITE if sent.limit < ROOM_TO_WRITE else ROOM_TO_THINK
                return None
            if self._dialect.adapt(sent.body, result):
                return None
            is_rejected = result.status in REJECTED and not result.is_quota and not result.is_filtered
            if is_rejected and limits and sent.limit > self._least_limit and limits.fall_for(prompt, sent.limit):
                earlier = cut_short.get(sent.place)
                return earlier if earlier and earlier["max_new_tokens"] >= limits.of(prompt) else None
            row = self._failure(result)
            if row["ended"] == "failed" and not (is_rejected and prompt["length"] not in (shortest, None)):
                self._refuse_if_hopeless(result, row["error"], prompt, trials)
                # A prompt that was rejected before, and is again, says nothing about the server.
                failures += not (result.status in (*REJECTED, 403) and sent.place in rejected)
            if result.status == 403 and not self._worked:  # another trial will tell a key from a prompt
                _to_front(waiting, [i for i in waiting if prompts[i]["document"] not in self._forbidden_trials])
            return row

        with self._client.sending() as send:
            alone_until = time.monotonic() + _ALONE_SECONDS
            try:
                while waiting or flying:
                    alone = 0.0 if self._reached else max(alone_until - time.monotonic(), 0)
                    while waiting and len(flying) < (1 if alone else self._concurrency):
                        prompt = prompts[place := waiting[0]]
                        limit = limits.of(prompt) if limits else prompt["max_new_tokens"]
                        limit = max(limit, self._least_limit) if not limits or limits.grows else limit
                        sent = _Sent(place, self._dialect.body(prompt, limit), limit)
                        if self._meter.allows(self._most([*flying.values(), sent], prompts)):
                            flying[send(sent.body)] = sent
                        elif flying:  # those may leave more than they could take
                            break
                        else:
                            yield {place: NOT_SENT}
                        waiting.popleft()
                    for future in wait(flying, alone or None, FIRST_COMPLETED).done:
                        sent = flying.pop(future)
                        if (row := taken(sent, future.result())) is None:
                            waiting.appendleft(sent.place)
                            continue
                        yield {sent.place: row}
                        if failures >= _MOST_FAILURES_IN_A_ROW:
                            raise FailuresInARow(
                                f"{failures} requests in a row failed, the last with: {row['error']}. Check the server."
                            )
            except PosbiasError:
                for future in wait(flying, _LANDING_SECONDS if self._reached else 0).done:
                    if not isinstance(result := future.result(), Fault) and (row := taken(flying[future], result)):
                        yield {flying[future].place: row}
                raise

    def _most(self, requests: Sequence[_Sent], prompts: Mapping[int, Row]) -> Load:
        return total(Load(1, prompts[sent.place]["token_count"] + _TEMPLATE_TOKENS, sent.limit) for sent in requests)

    def _reply(self, prompt: Row, sent: _Sent, row: Row) -> Row:
        self._dialect.accept(sent.body)
        written = row.get("server_reply_tokens") or estimated_tokens(row["reply"])
        self._meter.add(prompt, written, row.get("server_tokens"), sent.limit)
        # No tokenizer has fewer tokens than words, and the server's own is not far from the one that was named.
        fewest = 0.9 * len(prompt["prompt"].split()) if self._is_estimating else 0.8 * prompt["token_count"]
        logprobs = row.pop("logprobs", None)
        if "labels" in prompt and (
            found := label_log_probabilities(logprobs, row["reply"], prompt["labels"], prompt["options"])
        ):
            row["label_log_probabilities"] = found
        row["reply"] = with_own_names(row["reply"], prompt)
        return {**row, "status": None, "fewest_tokens": int(fewest), "max_new_tokens": sent.limit}

    def _failure(self, fault: Fault) -> Row:
        said = " ".join(self._client.address.secrets.in_message(fault.message)[:2000].split())[:300].rstrip(".")
        return {
            "reply": "",
            "ended": "filtered" if fault.is_filtered else "failed",
            "error": said,
            "status": fault.status,
        }

    def _refuse_if_hopeless(self, fault: Fault, said: str, prompt: Row, trials: int) -> None:
        """Stop at once where no later request can do better."""
        address, status = self._client.address, fault.status
        hint = " For a base model, pass --no-chat-template." if self._client.chat else ""
        if status == 403:
            self._forbidden_trials.add(prompt["document"])
        if fault.is_quota:
            cause = f"says that the quota is used up ({said}). Raise it."
        elif status == 401 or (status == 403 and not self._worked and len(self._forbidden_trials) >= min(trials, 2)):
            refusal = "refused the key" if "Authorization" in address.headers else "wants a key"
            cause = f"{refusal} ({said}). {address.key_advice}"
        elif status == 404:
            model = self._dialect.model
            cause = f"has no model {model!r}, or no such endpoint ({said}). Check that and --base-url.{hint}"
        elif fault.code == "unreachable" and not self._reached:
            raise InputError(f"Cannot connect to {address.public}. Check that the server runs, and --base-url.")
        elif fault.code == "redirect":
            cause = f"is not the server's own address: {said}. If you trust that, give it as --base-url."
        elif fault.code == "foreign" and not self._reached:
            cause = "does not answer as a chat server. Does --base-url lack /v1?"
        elif not self._worked and (
            status in REJECTED or (status is None and fault.code not in ("timeout", "broken", "garbled"))
        ):
            cause = f"refused the request ({said}). Check the model's name, --length and --extra-body.{hint}"
        else:
            return
        raise InputError(f"{address.public} {cause}")


def _to_front(waiting: deque[int], candidates: Sequence[int]) -> None:
    for index in candidates[:1]:
        waiting.remove(index)
        waiting.appendleft(index)
