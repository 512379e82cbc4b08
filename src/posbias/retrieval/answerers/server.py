"""Replies from an OpenAI-compatible server: keeping it busy, and knowing when to stop."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from typing import Any

from posbias.errors import InputError, PosbiasError
from posbias.retrieval.answerers import after_system
from posbias.retrieval.answerers.client import Client
from posbias.retrieval.answerers.responses import Fault, label_log_probabilities
from posbias.retrieval.counting import ruler_of
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_MOST_FAILURES_IN_A_ROW = 20
_ALONE_SECONDS = 2.0
"""The first request goes alone for this long, so that a wrong key or name costs one."""
_REJECTED = (400, 405, 413, 422)
_LOGPROBS = {True: {"logprobs": True, "top_logprobs": 20}, False: {"logprobs": 5}}
"""The most that OpenAI allows, for a chat and for a bare prompt."""


class Server:
    def __init__(
        self, run: Run, client: Client, model: str, tokenizer: Any, *, extra_body: dict[str, Any], concurrency: int
    ) -> None:
        if taken := [name for name in ("messages", "prompt", "stream") if extra_body.get(name) not in (None, False)]:
            raise InputError(
                f"--extra-body cannot set {taken[0]}: posbias sends its own prompt, and reads the reply whole. "
                "Leave it out; --template and --system change the wording."
            )
        self._run, self._client, self._model, self._concurrency = run, client, model, concurrency
        self._extra_body, self._address, self._system = extra_body, client.address, run.settings.get("system")
        self.ruler, self.margin = ruler_of(tokenizer).after(self._system), 256 if client.chat else 32
        run.require({"model": model, "tokens_estimated": tokenizer is None, "base_url": self._address.public})
        run.require({"extra_body": extra_body, "chat_template": client.chat})
        self._worked = any(row.get("ended", "failed") != "failed" for row in run.measured.rows)
        """Whether these settings have ever been answered. Until then, a refusal is taken to be their fault."""
        self._reached = False
        self._takes_logprobs: bool | None = run.choose("takes_logprobs", lambda: None)
        """None until the server has answered a request for them."""
        self._forbidden_trials: set[int] = set()

    def prepared(self, prompt: Row) -> Row:
        return prompt

    def room(self, prompts: Sequence[Row]) -> None:
        return None

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        run = self._run

        def ask() -> Measured:
            left = run.missing(prompts, "reply")
            with closing(self._arrivals(prompts, left, max_new_tokens)) as arrivals:
                run.collect(prompts, arrivals, left=len(left), label="Asking")
            return run.measured

        run.measured = run.team.first(ask)  # further processes would only multiply --concurrency

    def _body(self, prompt: Row, max_new_tokens: int) -> dict[str, Any]:
        limit = {} if "max_completion_tokens" in self._extra_body else {"max_tokens": max_new_tokens}
        wanted = _LOGPROBS[self._client.chat] if self._asks_logprobs(prompt) else {}
        fields = {"model": self._model, "temperature": 0, **limit, **wanted, **self._extra_body}
        said = {"system": self._system, "user": prompt["prompt"]}
        messages = [{"role": role, "content": text} for role, text in said.items() if text]
        asked = (
            {"messages": messages} if self._client.chat else {"prompt": after_system(self._system, prompt["prompt"])}
        )
        return {**{name: value for name, value in fields.items() if value is not None}, **asked}

    def _asks_logprobs(self, prompt: Row) -> bool:
        return "labels" in prompt and self._takes_logprobs is not False and "logprobs" not in self._extra_body

    def _refuses_logprobs(self, result: Row | Fault) -> bool:
        """After a request for them. Many servers and reasoning models refuse, and are then asked without."""
        is_refusal = isinstance(result, Fault) and result.status in (*_REJECTED, 403, 500, 501)
        if self._takes_logprobs is None and (is_refusal or not isinstance(result, Fault)):
            self._takes_logprobs = self._run.settings["takes_logprobs"] = not is_refusal
        return is_refusal and not self._takes_logprobs

    def _arrivals(
        self, prompts: Sequence[Row], left: Sequence[int], max_new_tokens: int
    ) -> Generator[tuple[int, Row], None, None]:
        """A new request goes out only once a reply has been taken, so no more than those in flight can be lost."""
        shortest = min(self._run.settings["lengths"], default=None)
        waiting, tried_before = deque(left), len(self._run.measured.rows) if self._worked else 0
        _to_front(waiting, [index for index in left if prompts[index]["length"] == shortest])
        flying: dict[Future[Row | Fault], tuple[int, bool]] = {}
        failures = 0
        with self._client.sending() as send:
            alone_until = time.monotonic() + _ALONE_SECONDS
            while waiting or flying:
                alone = 0.0 if self._reached else max(alone_until - time.monotonic(), 0)
                while waiting and len(flying) < (1 if alone else self._concurrency):
                    prompt = prompts[index := waiting.popleft()]
                    flying[send(self._body(prompt, max_new_tokens))] = index, self._asks_logprobs(prompt)
                done, _ = wait(flying, alone or None, FIRST_COMPLETED)
                # Replies first, since a fault may end the run.
                for future in sorted(done, key=lambda future: isinstance(future.result(), Fault)):
                    (index, with_logprobs), result = flying.pop(future), future.result()
                    if with_logprobs and self._refuses_logprobs(result):
                        waiting.appendleft(index)
                        continue
                    if not isinstance(result, Fault):
                        self._worked, self._reached, failures = True, True, 0
                        yield index, self._reply(prompts[index], result)
                        continue
                    row = self._failure(result)
                    is_longer = prompts[index]["length"] != shortest
                    if row["ended"] == "failed" and not (result.status in _REJECTED and is_longer):
                        self._refuse_if_hopeless(result, row["error"], prompts[index], prompts[-1]["document"] + 1)
                        # A prompt that was rejected before, and is again, says nothing about the server.
                        failures += not (result.status in (*_REJECTED, 403) and index < tried_before)
                    if result.status == 403 and not self._worked:  # another trial will tell a key from a prompt
                        _to_front(waiting, [i for i in waiting if prompts[i]["document"] not in self._forbidden_trials])
                    yield index, row
                if failures >= _MOST_FAILURES_IN_A_ROW:
                    raise PosbiasError(
                        f"{failures} requests in a row failed, the last with: {row['error']}. "
                        "Check the server; with --out, the same command resumes."
                    )

    def _reply(self, prompt: Row, row: Row) -> Row:
        # No tokenizer has fewer tokens than words, and the server's own is not far from the one that was named.
        is_estimate = self._run.settings["tokens_estimated"]
        fewest = 0.9 * len(prompt["prompt"].split()) if is_estimate else 0.8 * prompt["token_count"]
        logprobs = row.pop("logprobs", None)
        if logprobs and "labels" in prompt and (found := label_log_probabilities(logprobs, prompt["labels"])):
            row["label_log_probabilities"] = found
        return {**row, "reply": self._address.hidden(row["reply"]), "fewest_tokens": int(fewest)}

    def _failure(self, fault: Fault) -> Row:
        ended = "filtered" if "content_filter" in fault.code else "failed"
        said = " ".join(self._address.hidden(fault.message)[:2000].split())[:300].rstrip(".")
        return {"reply": "", "ended": ended, "error": said, "status": fault.status}

    def _refuse_if_hopeless(self, fault: Fault, said: str, prompt: Row, trials: int) -> None:
        """Stop at once where no later request can do better."""
        address, status = self._address, fault.status
        if status == 403:
            self._forbidden_trials.add(prompt["document"])
        if status == 401 or (status == 403 and not self._worked and len(self._forbidden_trials) >= min(trials, 2)):
            cause = f"refused the key ({said}). Set {address.key_name}, or name another variable with --api-key-env."
        elif fault.is_quota:
            cause = f"says that the quota is used up ({said}). Raise it; with --out, the same command resumes."
        elif status == 404:
            cause = (
                f"has no model {self._model!r}, or no such endpoint ({said}). Check that and --base-url.{self._hint}"
            )
        elif fault.code == "unreachable" and not self._reached:
            raise InputError(f"Cannot connect to {address.public}. Check that the server runs, and --base-url.")
        elif fault.code == "foreign" and not self._reached:
            cause = "does not answer as a chat server. Does --base-url lack /v1?"
        elif not self._worked and (
            status in _REJECTED or (status is None and fault.code not in ("timeout", "garbled"))
        ):
            cause = f"refused the request ({said}). Check the model's name, --length and --extra-body.{self._hint}"
        else:
            return
        raise InputError(f"{address.public} {cause}")

    @property
    def _hint(self) -> str:
        return " For a base model, pass --no-chat-template." if self._client.chat else ""


def _to_front(waiting: deque[int], candidates: Sequence[int]) -> None:
    for index in candidates[:1]:
        waiting.remove(index)
        waiting.appendleft(index)
