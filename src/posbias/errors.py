"""The errors that posbias raises on purpose, and how their messages quote things."""

from importlib import import_module
from typing import Any

from posbias.flags import for_caller


class PosbiasError(Exception):
    """A failure whose message gives the cause and the remedy. The command line exits with 1."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class InputError(PosbiasError, ValueError):
    """A mistake in the options, the data or the model given. The command line exits with 2."""


class CannotResume(InputError):
    """What a run has saved is of no use for going on, so the message says to start afresh."""

    @classmethod
    def because(cls, cause: str) -> "CannotResume":
        return cls(f"{cause}. Name another --out folder, or pass --overwrite to start afresh.")


class GateError(PosbiasError):
    """A result that misses a bound which the caller set. It is complete and saved. The command line exits with 3."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class NotApplicable(Exception):
    """A method of correction cannot be used here. The message is a clause that says why."""


def brief(value: object, width: int = 60) -> str:
    """A value as it can be quoted in a message, however large it is."""
    if isinstance(value, list | tuple | dict) and len(value) > 0:
        return f"a {type(value).__name__} of {len(value):,}"
    text = repr(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def function_name(function: object) -> str | None:
    """How settings and messages name a caller's function."""
    return None if function is None else str(getattr(function, "__qualname__", type(function).__name__))


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f'In a clone of posbias, run: pip install ".[{extra}]"'
        ) from error
