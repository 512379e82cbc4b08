"""Telling a reply's reasoning, which is never graded, from its answer."""

import re

_TAGS = "think|thinking|thought|reasoning|seed:think"
_OPENING = rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|channel>thought"
_CLOSING = rf"</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<channel\|>"
# gpt-oss writes in channels. Where their special tokens were dropped, only the channels' names are left.
_ANALYSIS = r"<\|channel\|>(?:analysis|commentary)|\A\s*analysis(?=[A-Z])"
_FINAL = r"<\|channel\|>final(?:[^<]{0,20}<\|constrain\|>[^<]{0,20})?<\|message\|>|assistantfinal"

_BEGINS, _ENDS = re.compile(f"{_OPENING}|{_ANALYSIS}"), re.compile(f"{_CLOSING}|{_FINAL}")
_OPENS = re.compile(rf"(?:{_OPENING}|{_ANALYSIS})(?:<\|message\|>)?\s?")
MARKER = re.compile(rf"{_OPENING}|{_CLOSING}|<\|(?:channel|message|constrain)\|?>")
"""The special tokens that have to stay in a decoded reply for its reasoning to be found."""


def answer_of(reply: str, *, opened: bool = False) -> str:
    """What follows the reasoning, which is nothing if that never ended. `opened` says that the prompt began it."""
    *reasoning, rest = _ENDS.split(reply)
    if opened and not reasoning:
        return ""
    return _BEGINS.split(rest, maxsplit=1)[0]


def emptied(reply: str, *, opened: bool = False) -> str:
    """Give the marks around a reply's reasoning, with nothing between them. It is empty if that did not end."""
    if not (end := _ENDS.search(reply)):
        return ""
    start = None if opened else _OPENS.search(reply, 0, end.start())
    after = reply[end.end() :]
    return (start[0] if start else "") + "\n" + end[0] + after[: len(after) - len(after.lstrip())]


def ends_unopened(reply: str) -> bool:
    """Whether a reply closes a think block that it did not open, so that the chat template must have."""
    end = re.search(_CLOSING, reply)
    return end is not None and not _BEGINS.search(reply, 0, end.start())


def leaves_open(added: str) -> bool:
    """Whether what a chat template puts after the user's message opens a think block."""
    return bool(re.search(_OPENING, _ENDS.split(added)[-1]))


def may_reason(template: str, added: str) -> bool:
    """Whether a chat template knows of reasoning, and has not closed the block in what it `added`."""
    return leaves_open(added) or (bool(MARKER.search(template)) and not _ENDS.search(added))
