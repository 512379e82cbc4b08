"""Requests to an OpenAI-compatible server, made in the background, each with its deadline and its retries."""

import json
import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from posbias.accuracy.readers.http.address import Address
from posbias.accuracy.readers.http.responses import Fault, read_error, read_response
from posbias.errors import import_extra
from posbias.schema import Row

_LONGEST_BACK_OFF, _LONGEST_PAUSE, _MOST_REDIRECTS = 8.0, 64.0, 3


@dataclass
class Client:
    address: Address
    chat: bool
    timeout: float
    retries: int
    _paused_until: float = 0.0
    """A rate limit holds for all requests, so all wait for it."""
    _replies: int = 0

    @contextmanager
    def sending(self) -> Iterator[Callable[[dict[str, Any]], "Future[Row | Fault]"]]:
        """Yields a function that sends a request's body. Leaving cancels whatever is still in flight."""
        httpx = import_extra("httpx", "server", "--base-url")
        from anyio.from_thread import start_blocking_portal

        # The library's own time-out restarts with every byte.
        session = httpx.AsyncClient(headers=self.address.headers, timeout=None, limits=httpx.Limits())
        with self._masked_log(), start_blocking_portal() as portal, portal.wrap_async_context_manager(session):
            flying: set[Future[Row | Fault]] = set()

            def send(body: dict[str, Any]) -> "Future[Row | Fault]":
                flying.difference_update([future for future in flying if future.done()])
                flying.add(future := portal.start_task_soon(partial(self._with_retries, session, body)))
                return future

            try:
                yield send
            finally:
                for future in flying:
                    future.cancel()

    @contextmanager
    def _masked_log(self) -> Iterator[None]:
        """httpx logs the whole address of each request."""

        def mask(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.address.secrets.in_message(record.getMessage()), ()
            return True

        logging.getLogger("httpx").addFilter(mask)
        try:
            yield
        finally:
            logging.getLogger("httpx").removeFilter(mask)

    async def _with_retries(self, session: Any, body: dict[str, Any]) -> Row | Fault:
        import anyio

        attempt, replies = 0, self._replies
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await anyio.sleep(pause)
            result = await self._once(session, body)
            if not isinstance(result, Fault):
                self._replies += 1
                return result
            # Under a quota by the minute, a request may lose its turn to others many times.
            if result.status == 429 and self._replies > replies:
                attempt, replies = min(attempt, 1), self._replies
            if not result.is_passing or attempt >= self.retries:
                return result
            if result.status == 429:  # without a hint, four retries outlast a minute
                pause = result.wait or min(4.0**attempt, _LONGEST_PAUSE)
                self._paused_until = max(self._paused_until, time.monotonic() + pause)
            else:
                back_off = min(0.5 * 2 ** min(attempt, 10), _LONGEST_BACK_OFF) * random.uniform(0.75, 1)
                await anyio.sleep(result.wait or back_off)
            attempt += 1

    async def _once(self, session: Any, body: dict[str, Any]) -> Row | Fault:
        import anyio
        import httpx

        try:
            with anyio.fail_after(self.timeout):
                response = await self._posted(session, body)
        except TimeoutError:
            return Fault(f"the request timed out after {self.timeout:g} s", code="timeout")
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            return Fault(f"the connection failed ({str(error) or type(error).__name__})", code="unreachable")
        if response.next_request:
            return Fault(f"it redirects to {response.next_request.url.host}", code="redirect")
        if response.is_error:
            return read_error(response.content, response.status_code, _retry_after(response.headers))
        return read_response(response.content, chat=self.chat)

    async def _posted(self, session: Any, body: dict[str, Any]) -> Any:
        """A redirect is followed only on the same server, since the body may hold a key too."""
        url, headers = self.address.url(chat=self.chat), {"Content-Type": "application/json"}
        response = await session.post(url, content=json.dumps(body), headers=headers)
        for _ in range(_MOST_REDIRECTS):
            there, here = response.next_request and response.next_request.url, response.url
            if there and (there.scheme, there.netloc) == (here.scheme, here.netloc):
                response = await session.send(response.next_request)
        return response


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * unit
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
