"""Replies that give several items of the prompt. Such a reply holds the answer without having found it."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

_WORD, _CODE = re.compile(r"\w+"), re.compile(r"\w++(?:-\w++)*+")
_ENDS, _BEFORE, _AFTER, _REACH = 8, 4, 2, 400
"""In words, how much of the relevant item and of its neighbours make a copy. An item's label is no neighbour."""
_PARAGRAPH_END = re.compile(r"\n[^\S\n]*+\n|\Z")


def without_copies(reply: str, row: Mapping[str, Any], *, may_run_on: bool = False) -> str:
    """Quoting the relevant item is an answer. A copy of several items is taken out.

    If it `may_run_on`, a copy that begins with the relevant item stays.
    """
    prompt, (start, stop) = row["prompt"], row["span"]
    item = _WORD.findall(prompt[start:stop])
    is_last = row["place"] + row.get("relevant", 1) + row.get("between", 0) == row["items"]
    before = _WORD.findall(prompt[max(start - _REACH, 0) : start])[-_BEFORE:] if row["place"] else []
    following = [] if is_last else _WORD.findall(prompt[stop : stop + _REACH])
    is_labelled = str(row["place"] + row.get("relevant", 1) + 1) in following[:_AFTER]
    after = following[: 2 * _AFTER if is_labelled else _AFTER]
    from_before = before and _pattern([*before, *item[:_ENDS]]).search(reply)
    into_next = after and not may_run_on and _pattern([*item[-_ENDS:], *after]).search(reply)
    if not item or not (copy := from_before or into_next):
        return reply
    openings = [found.start() for found in _pattern(item[:_ENDS]).finditer(reply, 0, copy.end())]
    end = _PARAGRAPH_END.search(reply, copy.end())
    return f"{reply[: max(openings, default=copy.start())].rstrip()}:{reply[end.start() :] if end else ''}"


def copies_from(reply: str, text: str) -> bool:
    """Say whether the reply holds the first words of `text`."""
    words = _WORD.findall(text[:_REACH])[:_BEFORE]
    return bool(words and _pattern(words).search(reply))


def _pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile(r"(?<!\w)" + r"\W{1,20}".join(map(re.escape, words)) + r"(?!\w)")


def codes_in(text: str) -> set[str]:
    return {code for code in _CODE.findall(text.casefold()) if not code.isalpha()}


def without_lists(reply: str, rivals: Collection[str]) -> str:
    """Without the lines of a list: those that are alike but for their codes, where one has a rival."""
    lines = reply.split("\n")
    shapes = [_CODE.sub(lambda word: word[0] if word[0].isalpha() else "#", line).strip(" ,{}") for line in lines]
    listing = {shape for line, shape in zip(lines, shapes, strict=True) if any(c in rivals for c in codes_in(line))}
    counts = Counter(shapes)
    kept = (line for line, shape in zip(lines, shapes, strict=True) if shape not in listing or counts[shape] < 2)
    return "\n".join(kept)


def other_codes(row: Mapping[str, Any]) -> Collection[str]:
    """The codes of the other items that look like the answer and stand after the same marks, as values do."""
    prompt, (start, stop), answer = row["prompt"].casefold(), row["span"], row["answers"][0].casefold()
    item = row["prompt"][start:stop].casefold()
    lead = re.search(rf"\W{{0,9}}(?={re.escape(answer)})", item)
    codes = re.findall(rf"{re.escape(lead[0]) if lead else ''}(?<![\w-])({_CODE.pattern})", prompt)
    own = codes_in(f"{item} {row['question']}")
    return {code for code in codes if len(code) == len(answer) > 2 and not code.isalpha() and code not in own}
