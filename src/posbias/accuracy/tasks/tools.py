"""Calling the right tool, which moves through a list of others."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import cast

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.figures import findings
from posbias.accuracy.schema import TaskFigures
from posbias.accuracy.tasks.base import Rule, Task, by_score
from posbias.accuracy.tasks.dialogue import Dialogue, Spoken
from posbias.accuracy.tasks.trials import Source, Trial, Trials, skipping
from posbias.corpus.chats import transcript
from posbias.corpus.files import Reading
from posbias.corpus.passages import Item
from posbias.corpus.questions import Unusable
from posbias.corpus.tools import ROLES, Tool, ToolRequest, spelt_out, tools_and_requests
from posbias.errors import InputError
from posbias.schema import Row
from posbias.scoring.calls import ToolCall, are_right, calls_in
from posbias.scoring.reasoning import answer_of
from posbias.scoring.similar import terms_of
from posbias.scoring.statement import EMPTY_WORDS

_POOL, _USUAL_ITEMS = 2000, 20
_GENERAL = EMPTY_WORDS.union(
    """get find fetch retrieve search lookup look up calculate calculates calc calculator calculation compute computes
    determine estimate returns provide provides query specific specified particular certain using its their
    data info api tool function""".split()  # noqa: SIM905
)
_STEM, _ALIKE = 5, 0.5


def _item(tool: Tool) -> Item:
    return Item.of(json.dumps(tool, ensure_ascii=False), tool, {"type": "function", "function": tool})


@lru_cache(maxsize=4 * _POOL)
def _topics(text: str) -> frozenset[str]:
    return frozenset(word[:_STEM] for word in terms_of(spelt_out(text)) if word not in _GENERAL)


def _overlap(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / max(min(len(one), len(other)), 1)


def do_the_same(one: Tool, other: Tool) -> bool:
    """Leaving out a fair distractor costs little, so this errs on that side. It cannot see through synonyms."""
    names = [_topics(tool["name"]) for tool in (one, other)]
    if one["name"].casefold() == other["name"].casefold() or (names[0] and names[0] == names[1]):
        return True
    words = _overlap(*(name | _topics(tool["description"]) for name, tool in zip(names, (one, other), strict=True)))
    takes = [_topics(" ".join(tool["parameters"].get("properties") or ())) for tool in (one, other)]
    is_akin = _overlap(*names) >= _ALIKE or (len(takes[0] & takes[1]) > 1 and _overlap(*takes) >= _ALIKE)
    return words >= (_ALIKE / 2 if is_akin else _ALIKE)


def _tool(item: str) -> Tool:
    return dict(cast(Item, item).fields)


def _trials(source: Source) -> Trials:
    if source.data is None and source.tools is None:
        raise InputError("--task tools needs --data: requests with their tools and the right call, or a list of tools.")
    reading = Reading(source.warn, source.encoding)
    with skipping(source) as skipped:
        given, rows = (
            iter(()) if data is None else tools_and_requests(data, source.columns, reading)
            for data in (source.tools, source.data)
        )
        first = [*given, *islice(rows, _POOL)]
        listed = {row["name"]: row for row in first if isinstance(row, dict)}
        if listed and not any(isinstance(row, ToolRequest) for row in first):
            first += _from_descriptions(list(listed.values()), source)
        requests = (row for row in chain(first, rows) if not isinstance(row, dict))
        lent = [*listed.values(), *(tool for row in first if isinstance(row, ToolRequest) for tool in row.tools)]
        pool = {str(item): item for item in map(_item, lent)}
        trials = (_trial(row, listed, list(pool.values()), [source.seed, n]) for n, row in enumerate(requests))
        yield from skipped.usable(trials)


def _from_descriptions(tools: Sequence[Tool], source: Source) -> Iterator[ToolRequest]:
    source.warn(
        "The data has tools and no requests, so each tool is asked for in the words of its description. That is easier "
        "than a real request. Give those as --data, and the list as --tools."
    )
    for place in np.random.default_rng(source.seed).permutation(len(tools)):
        tool = tools[place]
        text = (
            f"Call the tool for this job, and make up any arguments: {tool['description'] or spelt_out(tool['name'])}"
        )
        yield ToolRequest(tool["name"], [{"role": "user", "content": text}], tool["name"], None, [], {})


def _trial(
    row: ToolRequest | Unusable, listed: dict[str, Tool], pool: Sequence[Item], seed: list[int]
) -> Trial | Unusable:
    """A row's own tools, or else those of the user's list, are its fair rivals. Other rows lend any that it lacks."""
    if isinstance(row, Unusable):
        return row
    own = {tool["name"]: tool for tool in row.tools} or listed
    if not (right := own.get(row.name) or listed.get(row.name)):
        return Unusable(row.where, "the right tool is not defined in the row or in --tools")
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(pool))
    others = [tool for tool in own.values() if tool["name"] != row.name]
    rivals = [_item(others[place]) for place in generator.permutation(len(others))]

    def distractors() -> Iterator[str]:
        yield from rivals
        taken = {*own, row.name}
        for item in (pool[place] for place in order):
            if item.fields["name"] not in taken and not do_the_same(right, _tool(item)):
                taken.add(item.fields["name"])
                yield item

    question = Item.of(transcript(row.messages), {"messages": row.messages})
    size = max(len({*own, row.name}), 1 + len(list(islice(distractors(), _USUAL_ITEMS - 1))))
    marks = {"arguments": row.arguments}
    trial = Trial(question, [row.name], [_item(right)], distractors(), size, row.row, context=rivals, marks=marks)
    return trial if row.tools else replace(trial, clashes=partial(_is_named, row.name))


def _is_named(name: str, item: str) -> bool:
    return bool(_tool(item)["name"] == name)


@dataclass(frozen=True)
class _WithTools(Spoken):
    def dialogue(self, text: str, question: str, items: Sequence[str], lead: str) -> Dialogue:
        messages = getattr(question, "fields", {}).get("messages") or [{"role": "user", "content": str(question)}]
        return Dialogue.of(text, messages, [cast(Item, item).original for item in items])


class _Calling(Task):
    rules = ("call", "name")
    correctable = ("tools", "weights")
    is_ranked = has_influence = has_free_replies = has_log_probability = False

    def baselines(self, number: int, trial: Trial, ruler: Ruler) -> dict[str, Row]:
        """Without a tool, nothing can be called."""
        return {"alone": super().baselines(number, trial, ruler)["alone"]}

    def _calls(self, answer: str, row: Row) -> list[ToolCall]:
        return calls_in(answer, [tool["function"]["name"] for tool in row["tools"]])

    def ungraded(self) -> Row:
        return {**super().ungraded(), "called": None}

    def graded(self, answer: str, row: Row, rule: Rule, *, is_unfinished: bool) -> Row:
        called = [call.name for call in self._calls(answer, row)]
        return {**super().graded(answer, row, rule, is_unfinished=is_unfinished), "called": called}

    def _accepts(self, rule: str, answer: str, row: Row) -> bool:
        """A reply that also calls another tool has not found the right one."""
        calls, defined = self._calls(answer, row), {one["function"]["name"]: one["function"] for one in row["tools"]}
        if {call.name for call in calls} != {row["answers"][0]} or calls[0].name not in defined:
            return False
        if rule == "name" or (allowed := row.get("arguments")) is None:
            return True
        known = defined[calls[0].name]["parameters"].get("properties") or ()
        return (arguments := calls[0].arguments) is not None and are_right(arguments, allowed, known)

    def has_answered(self, answer: str, prompt: Row, *, is_chat: bool) -> bool:
        return any(call.arguments is not None for call in self._calls(answer, prompt))

    def is_roughly_right(self, row: Row) -> bool:
        return self._accepts("name", answer_of(row["reply"]), row)

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        scored = [row for row in rows if row["score"] is not None]
        by_name = list(map(_scored_by_name, rows))
        no_call = sum(not row["called"] for row in scored) / len(scored) if scored else np.nan
        return {
            "by_kind": [{"kind": "the right tool, whatever its arguments", **findings(by_name, seed, level)}],
            "no_call": no_call,
        }


def _scored_by_name(row: Row) -> Row:
    is_right = "name" in (row["right_by"] or ())
    return {**row, **by_score(float(is_right))} if is_right or row["outcome"] in ("correct", "wrong") else row


_TEMPLATE = (
    "You can call these tools.\n\n{context}\n\nAnswer the request with one call, in the form "
    '{"name": "NAME", "arguments": {...}}.\n\nRequest: {question}\nCall:'
)
TASK = _Calling(_trials, _WithTools(_TEMPLATE), default_items=_USUAL_ITEMS, noun="tool", roles=ROLES)
