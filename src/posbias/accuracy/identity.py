"""Telling whether a caller's function is still the one that made some saved replies."""

import dis
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_VALUES = (str, bytes, int, float, complex, type(None), range, Enum, PurePath)
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MOST_PARTS = 2000


def identity_of(function: object) -> str:
    """A digest of its code, the code of its own module that it calls, and the values of theirs that cannot change."""
    scout = _Walk(set())
    scout.described(function)  # a value may be read before the code that assigns it is met
    text = _Walk(scout.assigned).described(function)
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


class _Walk:
    """What can change in a run, such as a counter or a log, is left out. Else no stopped run could be resumed."""

    def __init__(self, assigned: set[str]) -> None:
        self._module: str | None = None
        self._seen: list[object] = []
        self.assigned = assigned

    def described(self, value: Any) -> str:
        if isinstance(value, _VALUES):
            return repr(value)
        if isinstance(value, re.Pattern):
            return repr((value.pattern, value.flags))
        if isinstance(value, tuple | frozenset):
            items = list(map(self.described, value))
            return repr(items if isinstance(value, tuple) else sorted(items))
        if any(value is other for other in self._seen) or len(self._seen) > _MOST_PARTS:
            return "again"
        if isinstance(value, partial):
            return self.described((value.func, value.args, tuple(sorted(value.keywords.items()))))
        if isinstance(value, MethodType):
            return self.described((value.__func__, value.__self__))
        if isinstance(value, CodeType):
            return self.described((value.co_code, value.co_consts, value.co_names))
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._object(value)

    def _function(self, function: FunctionType) -> str:
        self._seen.append(function)
        # A decorator's wrapper names the module of the function that it wraps.
        self._module = self._module or function.__module__
        if function.__module__ != self._module:
            return self._named(function)
        steps = list(_instructions(function.__code__))
        self.assigned |= {step.argval for step in steps if step.opname in _STORES}
        used = {s.argval: function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell that is still empty
                used[name] = cell.cell_contents
        defaults = function.__defaults__, tuple(sorted((function.__kwdefaults__ or {}).items()))
        return self.described((function.__code__, defaults)) + self._fixed(used)

    def _object(self, value: Any) -> str:
        if isinstance(value, ModuleType | type | BuiltinFunctionType) or not hasattr(value, "__dict__"):
            return self._named(value)
        kind = type(value)
        self._module = self._module or kind.__module__
        if wrapped := vars(value).get("__wrapped__"):  # as under `functools.cache`
            self._module = getattr(wrapped, "__module__", None) if self._module == kind.__module__ else self._module
            return self.described(wrapped)
        if kind.__module__ != self._module:
            return self._named(value)
        self._seen.append(value)
        members = {name: item for base in kind.__mro__[-2::-1] for name, item in vars(base).items()}
        methods = [
            item
            for name, item in members.items()
            if isinstance(item, FunctionType) and (name == "__call__" or not name.startswith("__"))
        ]
        constants = {name: item for name, item in members.items() if isinstance(item, _VALUES) and name[0] != "_"}
        return self.described(tuple(methods)) + self._fixed({**constants, **vars(value)})

    def _fixed(self, values: dict[str, Any]) -> str:
        return repr([(name, self.described(values[name])) for name in sorted(values) if name not in self.assigned])

    def _named(self, value: Any) -> str:
        """Something that is not looked into."""
        is_code = isinstance(value, ModuleType | type | FunctionType | BuiltinFunctionType)
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        return str(getattr(value, "__qualname__", module) if is_code else type(value).__qualname__)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
