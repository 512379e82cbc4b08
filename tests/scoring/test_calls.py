"""Reading the calls of tools, and grading their arguments."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posbias.scoring.calls import ToolCall, are_right, calls_in, written

NAMES = ["maps.route", "maps.route_fast", "weather"]
ROUTE = ToolCall("maps.route", {"name": "Oslo", "days": 2})


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "maps.route", "arguments": {"name": "Oslo", "days": 2}}\n</tool_call>',
        '<tool_call>[{"name": "maps.route", "arguments": "{\\"name\\": \\"Oslo\\", \\"days\\": 2}"}]</tool_call>',
        'I will not use weather.\n```json\n{"name": "maps.route", "parameters": {"name": "Oslo", "days": 2}}\n```',
        '{"type": "function", "function": {"arguments": {"name": "Oslo", "days": 2}, "name": "maps.route"}}',
        "{'name': 'maps.route', 'arguments': {'name': 'Oslo', 'days': 2}}",
        '[maps.route(name="Oslo", days=2)]',
        '[TOOL_CALLS]maps.route[ARGS]{"name": "Oslo", "days": 2}',
        '<function=maps.route>{"name": "Oslo", "days": 2}</function>',
        "<function=maps.route>\n<parameter=name>\nOslo\n</parameter>\n<parameter=days>2</parameter></function>",
        "<tool_call>maps.route\n<arg_key>name</arg_key><arg_value>Oslo</arg_value><arg_key>days</arg_key>"
        "<arg_value>2</arg_value></tool_call>",
        'to=functions.maps.route json{"name": "Oslo", "days": 2}',
    ],
)
def test_each_form_of_a_call_is_read(reply):
    assert calls_in(reply, NAMES) == [ROUTE]


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        ("You could use maps.route or weather (the forecast).", []),
        ('{"name": "weather", "description": "x", "parameters": {"properties": {"name": {"name": "y"}}}}', []),
        ('{"name": "weather", "arguments": {"city": "Os', [ToolCall("weather", None)]),
        ("maps.route_fast()", [ToolCall("maps.route_fast", {})]),
        ('weather(city=__import__("os"))', [ToolCall("weather", {"city": "__import__('os')"})]),
        ('{"name": "other", "arguments": {}}', [ToolCall("other", {})]),
    ],
)
def test_what_is_no_whole_call_is_not_taken_for_one(reply, calls):
    assert calls_in(reply, NAMES) == calls


VALUES = st.recursive(
    st.integers() | st.text() | st.booleans(), lambda own: st.lists(own) | st.dictionaries(st.text(), own), max_leaves=6
)


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_a_call_that_a_server_parsed_is_read_back(arguments):
    for form in (arguments, json.dumps(arguments)):
        assert calls_in(written("weather", form), NAMES) == [ToolCall("weather", arguments)]


ALLOWED = {
    "city": ["New York", "NYC"],
    "days": [2.5],
    "unit": ["", "km"],
    "stops": ["", [{"at": ["a"]}, {"at": ["b"]}]],
}


@pytest.mark.parametrize(
    ("changes", "is_right"),
    [
        ({}, True),
        ({"city": "new york.", "days": "2.50", "unit": "KM"}, True),
        ({"stops": [{"at": "A"}, {"at": "b"}], "scenic": True}, True),
        ({"stops": [{"at": "b"}, {"at": "a"}]}, False),
        ({"days": 25}, False),
        ({"days": -2.5}, False),
        ({"days": None}, False),
        ({"unit": "miles"}, False),
        ({"invented": 1}, False),
    ],
)
def test_arguments_need_an_allowed_value(changes, is_right):
    assert are_right({"city": "NYC", "days": 2.5, **changes}, ALLOWED, ["scenic"]) == is_right
