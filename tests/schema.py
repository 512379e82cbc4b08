"""Holding a result against its schema. conftest.py does so for every result that any test makes."""

import re
import types
import typing
from functools import cache
from importlib import import_module

from scripts.api_reference import schemas_of


def problems(value, kind, where):
    """Of a long list, only the ends are looked at."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is typing.Any:
        return
    if origin in (types.UnionType, typing.Union):
        yield from min((list(problems(value, one, where)) for one in arguments), key=len)
    elif origin is typing.Literal:
        yield from [f"{where} is {value!r}"] * (value not in arguments)
    elif typing.is_typeddict(kind) and isinstance(value, dict):
        hints = _hints(kind)
        yield from (f"{where} lacks {key}" for key in kind.__required_keys__ - value.keys())
        for key, item in value.items():
            yield from problems(item, hints[key], f"{where}.{key}") if key in hints else [f"{where} has {key}"]
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from problems(item, arguments[1], f"{where}.{key}")
    elif origin is list and isinstance(value, list):
        for item in value[:4] + value[4:][-4:]:
            yield from problems(item, arguments[0], f"{where}[]")
    elif type(value) not in ((int, float) if kind is float else (kind,)):
        yield f"{where} is a {type(value).__name__}"


_hints = cache(typing.get_type_hints)


@cache
def row_fields(kind):
    """A pattern for the fields that the docstrings explain."""
    modules = ["posbias.schema", *schemas_of(kind), *(schemas_of("retrieve") if kind == "fix" else ())]
    texts = (import_module(name).__doc__.partition("Rows:")[2] for name in modules)
    names = [name for text in texts for name in re.findall(r"^    (\S+): ", text, flags=re.M)]
    return re.compile("|".join(re.sub("[A-Z]+", "[^/]+", name) for name in names))


def check(summary, rows):
    module = schemas_of(summary["kind"])[0]
    kind = getattr(import_module(module), f"{summary['kind'].capitalize()}Summary")
    found = list(problems(summary, kind, "the summary"))
    found += [f"the summary lacks {key}" for key in ("format", "settings") if key not in summary]
    fields = {field for row in rows for field in row}
    found += [f"a row has {field}" for field in fields if not row_fields(summary["kind"]).fullmatch(field)]
    assert not found, f"{module} does not describe this result: {'; '.join(found)}"
