"""The calls of tools in a reply, in the forms that models write them in, and whether their arguments are right."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

_NAMES, _ARGUMENTS = ("name", "tool", "function"), ("arguments", "parameters", "args", "input")
_BEGUN = re.compile(rf"""\{{\s*["']name["']\s*:\s*["']([^"'\n]+)["']\s*,\s*["'](?:{"|".join(_ARGUMENTS)})["']""")
_TAGGED = re.compile(
    r"<parameter(?:=| name=\")([^>\"]+)\"?>(.*?)</parameter>|<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    re.DOTALL,
)
_OPENS_TAGS = re.compile(r"(?:<function=|<invoke name=\"|<tool_call>)\Z")
_BEFORE_JSON = re.compile(r"(?:>|\[ARGS\]|<[^<>\n]{1,30}>|```|json|[ \n]){0,6}(?=\{)")
_MOST_CALLS, _LONGEST_CALL = 50, 10_000


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any] | None
    """They are None if they cannot be read, as in a reply that was cut."""


def written(name: str, arguments: object) -> str:
    """Give a call that a server has parsed as a part of its reply. Its arguments may be JSON or an object."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False, default=str)
    return f'<tool_call>{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {text or "{}"}}}</tool_call>'


def calls_in(reply: str, names: Collection[str]) -> list[ToolCall]:
    """A tool that is only mentioned, or whose definition is copied, is not called."""
    in_json = list(islice(_in_json(reply), _MOST_CALLS))
    if any(call.name in names for call in in_json):
        return in_json
    return list(islice(_by_name(reply, names), _MOST_CALLS)) or in_json  # an argument too may be called "name"


def _in_json(reply: str) -> Iterator[ToolCall]:
    end = 0
    for opening in islice(re.finditer(r"\{(?=\s*[\"'])", reply), 20 * _MOST_CALLS):
        if opening.start() < end:
            continue
        text = reply[opening.start() : opening.start() + _LONGEST_CALL]
        value, length = _object_at(text)
        if value is None:
            if begun := _BEGUN.match(text):
                yield ToolCall(begun[1], None)
                end = opening.start() + begun.end()
            continue
        name = next((value[key] for key in _NAMES if isinstance(value.get(key), str)), None)
        arguments = next((value[key] for key in _ARGUMENTS if key in value), None)
        if name and (arguments is not None or len(value) == 1 or "description" in value):
            end = opening.start() + length
            if "description" not in value:
                arguments = _object_at(arguments)[0] if isinstance(arguments, str) else arguments or {}
                yield ToolCall(name, arguments if isinstance(arguments, dict) else None)


def _object_at(text: str) -> tuple[dict[str, Any] | None, int]:
    """Give the object that `text` starts with, in JSON or in Python, and its length."""
    with suppress(ValueError, RecursionError):
        value, length = json.JSONDecoder(strict=False).raw_decode(text)
        return value if isinstance(value, dict) else None, length
    node, length = _python_at(text, "}")
    value = _literal(node) if isinstance(node, ast.Dict) else None
    return value if isinstance(value, dict) else None, length


def _python_at(text: str, closing: str) -> tuple[ast.expr | None, int]:
    for end in islice(re.finditer(re.escape(closing), text), _MOST_CALLS):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            return ast.parse(text[: end.end()], mode="eval").body, end.end()
    return None, 0


def _literal(node: ast.expr) -> Any:
    """Nothing is run. What is no literal stays text."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return ast.unparse(node)


def _by_name(reply: str, names: Collection[str]) -> Iterator[ToolCall]:
    """These begin with the tool's name, and go on with tags, with JSON or as in Python."""
    listed = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    for match in re.finditer(rf"(?:(?<![\w.])|(?<=functions\.))(?:{listed})(?![\w.]\w)", reply) if names else ():
        rest = reply[match.end() : match.end() + _LONGEST_CALL]
        if rest.startswith("("):
            node = _python_at(f"f{rest}", ")")[0]
            is_whole = isinstance(node, ast.Call) and not node.args
            keywords = node.keywords if isinstance(node, ast.Call) else ()
            yield ToolCall(match[0], {str(one.arg): _literal(one.value) for one in keywords} if is_whole else None)
        elif lead := _BEFORE_JSON.match(rest):
            yield ToolCall(match[0], _object_at(rest[lead.end() :])[0])
        elif _OPENS_TAGS.search(reply[max(match.start() - 20, 0) : match.start()]):
            body, *after = re.split(r"</(?:function|invoke|tool_call)>", rest, maxsplit=1)
            pairs = ((a or c, _parsed((b or d).strip())) for a, b, c, d in _TAGGED.findall(body))
            yield ToolCall(match[0], dict(pairs) if after else None)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def are_right(arguments: Mapping[str, Any], allowed: Mapping[str, Sequence[Any]], known: Collection[str] = ()) -> bool:
    """Each must have one of its `allowed` values. Others are only right if the tool has them among its `known` ones."""
    if any(name not in allowed and name not in known for name in arguments):
        return False
    return all(
        any(_equals(arguments[name], one) for one in values)
        if arguments.get(name) is not None
        else "" in values or None in values
        for name, values in allowed.items()
    )


def _equals(value: Any, right: Any) -> bool:
    """Texts are compared without case, spaces and marks, and a number may be written as a text."""
    if isinstance(right, dict):
        allowed = {name: one if isinstance(one, list) else [one] for name, one in right.items()}
        return isinstance(value, dict) and are_right(value, allowed)
    if isinstance(right, list):
        return isinstance(value, list | tuple) and len(value) == len(right) and all(map(_equals, value, right))
    return not isinstance(value, dict | list | tuple) and _plain(value) == _plain(right)


def _plain(value: object) -> object:
    text = str(value).strip().casefold()
    if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[+-]?\d\d?)?", text):
        return float(text)
    return re.sub(r"[\s_,'\"]|(?<!\d)[./]|[./](?!\d)|(?<=[^\W\d])-(?=[^\W\d]{2})", "", text.replace("**", "^"))
