"""How the faster stand-ins for layers round."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

Rounding: TypeAlias = Literal["as loaded", "float32", "bfloat16"]
"""The first sets the stand-ins aside. The last multiplies matrices in 16 bits, which serves a fit and no reply."""

ROUNDING: ContextVar[Rounding] = ContextVar("rounding", default="float32")


@contextmanager
def rounding(way: Rounding) -> Iterator[None]:
    before = ROUNDING.set(way)
    try:
        yield
    finally:
        ROUNDING.reset(before)


def is_as_loaded() -> bool:
    return ROUNDING.get() == "as loaded"
