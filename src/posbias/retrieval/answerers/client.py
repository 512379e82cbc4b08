"""Requests to an OpenAI-compatible server, made in the background, each with its deadline and its retries."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from posbias.errors import first_line, import_extra
from posbias.retrieval.answerers.address import Address
from posbias.retrieval.answerers.responses import Fault, fault_in, read_response
from posbias.storage.rows import Row

_LONGEST_WAIT, _LONGEST_BACK_OFF = 120.0, 8.0


@dataclass(frozen=True)
class Client:
    address: Address
    chat: bool
    timeout: float
    retries: int

    @contextmanager
    def sending(self) -> Iterator[Callable[[dict[str, Any]], "Future[Row | Fault]"]]:
        """Yields a function that sends a request's body. Leaving cancels whatever is still in flight."""
        openai = import_extra("openai", "server", "--base-url")
        from anyio.from_thread import start_blocking_portal

        # The library's own time-out restarts with every byte, and it would retry a spent quota.
        session = openai.AsyncOpenAI(
            base_url=self.address.base,
            api_key=self.address.key or "none",
            default_query=self.address.query,
            timeout=None,
            max_retries=0,
        )
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(session):
            flying: set[Future[Row | Fault]] = set()

            def send(body: dict[str, Any]) -> "Future[Row | Fault]":
                flying.difference_update([future for future in flying if future.done()])
                flying.add(future := portal.start_task_soon(partial(self._with_retries, openai, session, body)))
                return future

            try:
                yield send
            finally:
                for future in flying:
                    future.cancel()

    async def _with_retries(self, openai: Any, session: Any, body: dict[str, Any]) -> Row | Fault:
        import anyio

        for attempt in range(self.retries):
            result = await self._once(openai, session, body)
            if not isinstance(result, Fault) or not result.is_passing:
                return result
            back_off = min(0.5 * 2 ** min(attempt, 10), _LONGEST_BACK_OFF) * random.uniform(0.75, 1)
            await anyio.sleep(min(result.wait, _LONGEST_WAIT) if result.wait and result.wait > 0 else back_off)
        return await self._once(openai, session, body)

    async def _once(self, openai: Any, session: Any, body: dict[str, Any]) -> Row | Fault:
        import anyio

        try:
            with anyio.fail_after(self.timeout):
                content = await session.post("/chat" * self.chat + "/completions", body=body, cast_to=bytes)
        except TimeoutError:
            return Fault(f"the request timed out after {self.timeout:g} s", code="timeout")
        except openai.APIStatusError as error:
            return fault_in(error.body or error.message, error.status_code, _retry_after(error.response.headers))
        except openai.APIConnectionError as error:
            return Fault(f"the connection failed ({first_line(error.__cause__ or error)})", code="unreachable")
        except (openai.OpenAIError, RecursionError) as error:
            return Fault(first_line(error), code="garbled")
        return read_response(content, chat=self.chat)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
