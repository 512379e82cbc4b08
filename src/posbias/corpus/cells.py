"""The values in a row: finding one by name, and reading the lists that a table's cell holds as text."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.+<>|-]+|\S""", re.DOTALL)
_MOST_NOTATION = 4_000_000


def folded(name: object) -> str:
    return str(name).strip().casefold()


def field(row: Mapping[str, Any], name: str) -> Any:
    """A row's value for a column, whatever the letter case and spaces around its name; None if absent."""
    if name in row:
        return row[name]
    wanted = folded(name)
    return next((value for key, value in row.items() if folded(key) == wanted), None)


def is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # an empty cell of pandas
    return not value.strip() if isinstance(value, str) else value is None or (isinstance(value, list) and not value)


def whole_characters(text: str) -> str:
    """`text` without the halves of emoji that a careless cut leaves, and that no tokenizer takes."""
    return _SURROGATE.sub("\ufffd", text)


def listed_names(names: Iterable[object]) -> str:
    return ", ".join(str(name)[:40] for name in list(names)[:30])


def structured(cell: Any) -> Any:
    """The list or dictionary that a cell spells in JSON or as Python and NumPy print it; or else the cell itself."""
    if not isinstance(cell, str) or (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) <= _MOST_NOTATION:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of unknown escapes in the text
            return _value(ast.parse(_with_commas(text), mode="eval").body)
    return cell


def _with_commas(text: str) -> str:
    """NumPy leaves them out, and Python would then join two neighbouring strings into one."""
    tokens: list[str] = []
    for token in _TOKEN.findall(text):
        tokens += [",", token] if tokens and tokens[-1] not in "[({,:=" and token not in "])},:=(" else [token]
    return "".join(tokens)


def _value(node: ast.expr | None) -> Any:
    """Nothing is run: a call such as `array([1])` stands for its argument, and `Document(a=1)` for its keywords."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(args=[first, *_]):
            return _value(first)
        case ast.Call(keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
        case ast.Name("nan"):
            return None
    if node is None or (value := ast.literal_eval(node)) is ...:  # the dots with which NumPy shortens a long array
        raise ValueError
    return value
