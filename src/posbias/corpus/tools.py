"""Definitions of tools and requests for them, as BFCL, OpenAI's API and an MCP server lay them out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from posbias.corpus.cells import field, is_blank, structured
from posbias.corpus.chats import chat_in, text_in
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.corpus.roles import first_filled
from posbias.corpus.sources import Data, source_tables
from posbias.errors import InputError, brief

Tool: TypeAlias = dict[str, Any]
"""It has a `name`, a `description` and the JSON Schema of its `parameters`."""

ROLES = ("question", "tools", "answer")
_COLUMNS = {
    "question": ("question", "messages", "query", "prompt", "input", "request", "instruction", "user_input"),
    "tools": ("tools", "function", "functions", "result.tools"),
    "answer": ("tool", "expected_tool", "expected_tools", "tool_calls", "ground_truth", "answers", "answer"),
}
_SCHEMAS, _ARGUMENTS = ("parameters", "inputSchema", "input_schema"), ("arguments", "args", "input_parameters")
_TYPES = {
    **{name: name for name in ("object", "array", "string", "number", "integer", "boolean", "null")},
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
}


class ToolRequest(NamedTuple):
    where: str
    messages: list[dict[str, Any]]
    name: str
    """This is the tool that it calls for."""
    arguments: dict[str, list[Any]] | None
    """If they are known, each has its right values, among which an empty text allows leaving it out."""
    tools: list[Tool]
    row: Mapping[str, Any]


def tool_of(definition: object) -> Tool | None:
    value = structured(definition)
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(name := field(value, "name"), str) or not name.strip():
        return None
    schema, description = structured(first_filled(value, _SCHEMAS)), text_in(field(value, "description"))
    schema = schema if isinstance(schema, dict) else {}
    if not isinstance(schema.get("type"), str) and "properties" not in schema:
        schema = {"properties": schema}
    return {
        "name": name.strip(),
        "description": description,
        "parameters": _as_json_schema({**schema, "type": "object"}),
    }


def _as_json_schema(schema: Any) -> Any:
    """BFCL has Python's names of types and a key `optional`, which servers refuse."""
    if not isinstance(schema, dict):
        return schema
    mended = {key: value for key, value in schema.items() if key != "optional"}
    if isinstance(kind := mended.get("type"), str):
        mended["type"] = _TYPES.get(re.split(r"\W", kind.lower())[0])
    if isinstance(properties := mended.get("properties"), dict):
        mended["properties"] = {name: _as_json_schema(inner) for name, inner in properties.items()}
    if "items" in mended:
        mended["items"] = _as_json_schema(mended["items"])
    return {key: value for key, value in mended.items() if key != "type" or value}


def spelt_out(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name)


def about(tool: Tool) -> str:
    """Give the words that say what a tool does and takes."""
    parameters = tool["parameters"].get("properties") or {}
    described = (one.get("description", "") if isinstance(one, dict) else "" for one in parameters.values())
    return " ".join([spelt_out(tool["name"]), tool["description"], *map(spelt_out, parameters), *map(str, described)])


def tools_and_requests(
    data: Data, given: Mapping[str, str], reading: Reading
) -> Iterator[Tool | ToolRequest | Unusable]:
    """A row is a request, or else a tool or a list of them."""
    columns = {role: [given[role]] if role in given else usual for role, usual in _COLUMNS.items()}
    for table in source_tables(data, Reading(reading.warn, reading.encoding, [*columns["question"], "description"])):
        for row, where in table:
            if not isinstance(row, dict):
                raise InputError(f"{where}: a row must be a tool or a request for one, not {brief(row)}. Check --data.")
            if (question := first_filled(row, columns["question"])) is not None:
                yield _request(row, where, question, columns)
            elif tools := _tools_in(first_filled(row, columns["tools"]), where):
                yield from tools
            elif tool := tool_of(row):
                yield tool
            elif not all(map(is_blank, row.values())):
                yield Unusable(where, "there is neither a question nor a tool with a name")


def _tools_in(cell: object, where: str) -> list[Tool]:
    listed = [] if cell is None else value if isinstance(value := structured(cell), list) else [value]
    if len(tools := [tool for tool in map(tool_of, listed) if tool]) < len(listed):
        raise InputError(f"{where}: each tool needs a name. Mend that row.")
    return tools


def _request(
    row: dict[str, Any], where: str, cell: object, columns: Mapping[str, Sequence[str]]
) -> ToolRequest | Unusable:
    question, wanted = structured(cell), structured(first_filled(row, columns["answer"]))
    if isinstance(question, list) and all(isinstance(turn, list) for turn in question):  # BFCL has a list of turns
        if len(question) != 1:
            return Unusable(where, "there are several requests")
        question = question[0]
    if isinstance(question, list) and all(isinstance(one, dict) for one in question):
        end = max((at for at, one in enumerate(question, 1) if one.get("role") == "user"), default=len(question))
        wanted = wanted or next((one["tool_calls"] for one in question[end:] if one.get("tool_calls")), None)
        question = [
            one for one in question[:end] if one.get("role") != "tool" and (one.get("content") or "from" in one)
        ]
    turns = groupby(chat_in(question), key=lambda one: one["role"])  # without the calls, a role may speak twice
    messages = [{"role": role, "content": "\n\n".join(one["content"] for one in own)} for role, own in turns]
    messages = messages or [{"role": "user", "content": text_in(cell)}]
    if len(wanted := wanted if isinstance(wanted, list) else [wanted]) != 1 or not (call := _call(wanted[0], row)):
        return Unusable(where, "there is not exactly one right call")
    return ToolRequest(where, messages, *call, _tools_in(first_filled(row, columns["tools"]), where), row)


def _call(wanted: Any, row: dict[str, Any]) -> tuple[str, dict[str, list[Any]] | None] | None:
    if isinstance(wanted, str):
        wanted = {"name": wanted, "arguments": first_filled(row, _ARGUMENTS)}
    if not isinstance(wanted, dict):
        return None
    wanted = wanted["function"] if isinstance(wanted.get("function"), dict) else wanted
    if isinstance(name := wanted.get("name"), str):
        arguments = structured(first_filled(wanted, _ARGUMENTS))
        return name.strip(), _only(arguments) if isinstance(arguments, dict) else None
    if len(wanted) == 1 and isinstance(allowed := next(iter(wanted.values())), dict):
        is_listed = all(isinstance(values, list) for values in allowed.values())
        return str(next(iter(wanted))), allowed if is_listed else _only(allowed)
    return None


def _only(value: Any) -> Any:
    """Give plain arguments in BFCL's form, in which each key of a dictionary has a list of its right values."""
    if isinstance(value, dict):
        return {key: [_only(inner)] for key, inner in value.items()}
    return list(map(_only, value)) if isinstance(value, list) else value
