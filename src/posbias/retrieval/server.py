"""Replies from an OpenAI-compatible server."""

import json
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from posbias.errors import InputError, PosbiasError, import_extra
from posbias.storage.rows import Measured, Row

_MOST_FAILURES_IN_A_ROW = 20


def public_url(base_url: str) -> str:
    """The address without any user, password or query, which may hold secrets."""
    try:
        parts = urlsplit(base_url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("--base-url must be an address such as http://127.0.0.1:8000/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_extra_body(given: str | dict[str, Any] | None) -> dict[str, Any]:
    try:
        body = json.loads(given) if isinstance(given, str) else given or {}
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError("""--extra-body must be a JSON object, such as '{"reasoning_effort": "low"}'.""")
    return body


class Server:
    """Gives each row a `reply` and how it `ended`: `stop`, `cut_off`, `empty`, or `failed` with an `error`."""

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key_env: str,
        max_new_tokens: int,
        extra_body: dict[str, Any],
        concurrency: int,
        timeout: float,
        retries: int,
    ) -> None:
        self._openai = import_extra("openai", "server", "--base-url")
        self._key, self._key_name = os.environ.get(api_key_env, "").strip(), api_key_env
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The key in {api_key_env} has characters that no key has. Set it again.")
        # The client waits between retries as long as Retry-After asks, up to its limit of a minute or two.
        self._client = self._openai.OpenAI(
            base_url=base_url, api_key=self._key or "none", timeout=timeout, max_retries=retries
        )
        self._address, self._model, self._concurrency = public_url(base_url), model, concurrency
        limit = {} if "max_completion_tokens" in extra_body else {"max_tokens": max_new_tokens}
        self._body = {
            key: value for key, value in {"temperature": 0, **limit, **extra_body}.items() if value is not None
        }
        self._answered, self._failures, self._stop = False, 0, threading.Event()

    def __call__(self, prompts: Sequence[Row]) -> Measured:
        # The first request goes alone, so that a wrong key or name costs one.
        rows = [] if self._answered else [self._reply(prompts[0])]
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            rows += pool.map(self._reply, prompts[len(rows) :])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for row in rows:
            self._failures = self._failures + 1 if row["ended"] == "failed" else 0
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise PosbiasError(
                f"{self._failures} requests in a row failed, the last with: {rows[-1]['error']}. "
                "Check the server; with --out, the same command resumes."
            )
        return Measured(rows)

    def _reply(self, prompt: Row) -> Row:
        if self._stop.is_set():
            return _failed("the run was stopped")
        try:
            messages = [{"role": "user", "content": prompt["prompt"]}]
            response = self._client.chat.completions.create(model=self._model, messages=messages, extra_body=self._body)
            choice = response.choices[0]
            text, reason = choice.message.content, choice.finish_reason
        except self._openai.OpenAIError as error:
            if refusal := self._refusal(error):
                self._stop.set()
                raise InputError(refusal) from None  # the cause could show the key
            return _failed(self._gist(error))
        except (AttributeError, IndexError, TypeError, ValueError):
            if not self._answered:
                raise InputError(
                    f"{self._address} does not answer as a chat server. Does --base-url lack /v1?"
                ) from None
            return _failed("the response was not a chat completion")
        self._answered = True
        text = text if isinstance(text, str) else ""
        ended = "cut_off" if reason == "length" else "stop" if text.strip() else "empty"
        return {"reply": self._hidden(text), "ended": ended}

    def _refusal(self, error: Exception) -> str | None:
        """A message, if no later request can do better."""
        status, said = getattr(error, "status_code", None), self._gist(error)
        if status in (401, 403):
            return (
                f"{self._address} refused the key ({said}). Set {self._key_name}, "
                "or name another variable with --api-key-env."
            )
        if status == 404:
            return (
                f"{self._address} has no model {self._model!r}, or no chat endpoint "
                f"({said}). Check the name and --base-url."
            )
        if status in (400, 405, 413, 422) and not self._answered:
            return f"{self._address} refused the request ({said}). Check the model's name, --length and --extra-body."
        if type(error) is self._openai.APIConnectionError and not self._answered:
            return f"Cannot connect to {self._address}. Check that the server runs, and --base-url."
        return None

    def _gist(self, error: Exception) -> str:
        return " ".join(self._hidden(str(error)).split())[:300]

    def _hidden(self, text: str) -> str:
        # A placeholder as short as "x" is no secret, and replacing it would corrupt replies.
        return text.replace(self._key, "[key]") if len(self._key) >= 6 else text


def _failed(error: str) -> Row:
    return {"reply": "", "ended": "failed", "error": error}
