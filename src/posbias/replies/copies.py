"""Replies that give several items of the prompt. Such a reply holds the answer without having found it."""

import re
from collections.abc import Collection, Mapping
from typing import Any

_WORD, _CODE = re.compile(r"\w+"), re.compile(r"\w++(?:-\w++)*+")
_ENDS, _BEFORE, _AFTER, _REACH = 8, 4, 2, 400
"""In words, how much of the relevant item and of its neighbours make a copy. An item's label is no neighbour."""
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*+\n|\Z")


def without_copies(reply: str, row: Mapping[str, Any]) -> str:
    """Quoting the relevant item is an answer. A copy that runs on into another item is taken out."""
    prompt, (start, stop) = row["prompt"], row["span"]
    item = _WORD.findall(prompt[start:stop])
    is_last = row["place"] + row.get("relevant", 1) + row.get("between", 0) == row["items"]
    before = _WORD.findall(prompt[max(start - _REACH, 0) : start])[-_BEFORE:] if row["place"] else []
    after = [] if is_last else _WORD.findall(prompt[stop : stop + _REACH])[:_AFTER]
    from_before = before and _pattern([*before, *item[:_ENDS]]).search(reply)
    into_next = after and _pattern([*item[-_ENDS:], *after]).search(reply)
    if not item or not (copy := from_before or into_next):
        return reply
    openings = [found.start() for found in _pattern(item[:_ENDS]).finditer(reply, 0, copy.end())]
    end = _PARAGRAPH_END.search(reply, copy.end())
    return f"{reply[: max(openings, default=copy.start())].rstrip()}:{reply[end.start() :] if end else ''}"


def _pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile(r"(?<!\w)" + r"\W{1,20}".join(map(re.escape, words)) + r"(?!\w)")


def codes_in(text: str) -> set[str]:
    return {code for code in _CODE.findall(text.casefold()) if not code.isalpha()}


def other_codes(row: Mapping[str, Any]) -> Collection[str]:
    """The codes of the other items that look like the answer."""
    prompt, (start, stop) = row["prompt"], row["span"]
    others = codes_in(f"{prompt[:start]} {prompt[stop:]}") - codes_in(f"{prompt[start:stop]} {row['question']}")
    return {code for code in others if len(code) == len(row["answers"][0]) > 2}
