"""The letters' log-probabilities in a server's response, at the token where the reply gives its verdict."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from posbias.scoring.picks import picked
from posbias.scoring.reasoning import answer_of

_MARKS = " \n([*.:)]\"'{}$`"
_MOST_MENTIONS = 20


def label_log_probabilities(
    logprobs: Any, reply: str, labels: Sequence[str], options: Sequence[str]
) -> list[float] | None:
    """A letter that the server left out gets the lowest value that it gave."""
    answer = answer_of(reply)
    if (pick := picked(answer, labels, options)) is None:
        return None
    letter = re.compile(rf"(?<!\w){labels[pick]}(?!\w)")
    if (from_end := _verdict_among(list(letter.finditer(answer)), pick, labels, options)) is None:
        return None
    with suppress(TypeError, LookupError, ValueError, AttributeError):  # any part may be missing or of another type
        tokens, alternatives = _steps(logprobs)
        # Counted from the end, since the tokens may also cover reasoning that the reply does not show.
        start = list(letter.finditer("".join(tokens)))[from_end].start()
        place = bisect_right(list(accumulate(map(len, tokens))), start)
        if tokens[place].strip(_MARKS) == labels[pick] and len(shown := alternatives[place]) > 1:
            found = [[v for t, v in shown.items() if t.strip(_MARKS) == label] for label in labels]
            values = np.maximum([np.logaddexp.reduce(one or [min(shown.values())]) for one in found], -1e4)
            return values.tolist() if np.isfinite(values).all() else None
    return None


def _verdict_among(
    mentions: Sequence[re.Match[str]], pick: int, labels: Sequence[str], options: Sequence[str]
) -> int | None:
    """Which mention of the picked letter is the verdict, from the end: one at which another letter changes the pick."""
    other = (pick + 1) % len(labels)
    for from_end in range(-1, -1 - min(len(mentions), _MOST_MENTIONS), -1):
        text, (start, stop) = mentions[from_end].string, mentions[from_end].span()
        if picked(text[:start] + labels[other] + text[stop:], labels, options) == other:
            opening = mentions[0].string[: mentions[0].end() + 1]
            is_said_at_once = opening.strip(_MARKS) == labels[pick] and not opening.endswith(" ")
            return -len(mentions) if is_said_at_once else from_end
    return None


def _steps(logprobs: Any) -> tuple[list[str], list[dict[str, float]]]:
    """Each token, and its alternatives, in the form of a chat or of a bare prompt."""
    if "content" not in logprobs:
        return logprobs["tokens"], logprobs["top_logprobs"]
    steps = logprobs["content"]
    return [step["token"] for step in steps], [{o["token"]: o["logprob"] for o in s["top_logprobs"]} for s in steps]
