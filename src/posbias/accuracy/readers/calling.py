"""Finding a caller's function by its name, and calling it whether or not it is `async`."""

import asyncio
import inspect
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

from posbias.errors import InputError, first_line

_NAME = re.compile(r"(?:.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")


def names_function(model: object) -> bool:
    return isinstance(model, str) and bool(_NAME.fullmatch(model)) and not os.path.exists(model)  # noqa: PTH110


def function_named(name: str) -> Callable[..., Any]:
    """As with Python's own `-m`, a module is also looked for in the working folder."""
    module, _, function = name.rpartition(":")
    if (folder := os.path.abspath(os.path.dirname(module))) not in sys.path:  # noqa: PTH100, PTH120
        sys.path.insert(0, folder)
    try:
        found = resolve_name(f"{os.path.basename(module).removesuffix('.py')}:{function}")  # noqa: PTH119
    except Exception as error:  # the caller's module can raise anything
        raise InputError(
            f"Cannot load the function {name} ({type(error).__name__}: {first_line(error)}). Give it as "
            "module:function. A model on a server needs --base-url."
        ) from error
    if not callable(found):
        raise InputError(f"{name} is no function. Name one that takes a prompt, or a question and its documents.")
    return found  # type: ignore[no-any-return]


def is_async(function: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def result_of(value: object) -> object:
    async def awaited(pending: Awaitable[object]) -> object:
        return await pending

    return asyncio.run_coroutine_threadsafe(awaited(value), _loop()).result() if inspect.isawaitable(value) else value


_STARTING = threading.Lock()


def _loop() -> asyncio.AbstractEventLoop:
    with _STARTING:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    """One loop serves all calls, since an async client stays bound to the first. A notebook's own is busy with us."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
