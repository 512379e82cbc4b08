"""Whether a reply is right, by the rules of *Lost in the Middle* (arXiv 2307.03172)."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeAlias

Scorer: TypeAlias = Callable[[str, Sequence[str]], float]
"""From a reply and the accepted answers to a score from 0 to 1."""


def normalised(text: str) -> str:
    """Lower case, without punctuation and articles."""
    kept = "".join(c for c in text.lower() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", kept).split())


def mentions(text: str, answers: Sequence[str]) -> bool:
    plain = normalised(text)
    # An answer such as "The The" would be left empty, and so be found in anything.
    return any(
        wanted in plain if (wanted := normalised(answer)) else answer.lower() in text.lower() for answer in answers
    )


def contains_value(reply: str, answers: Sequence[str]) -> bool:
    return any(answer.lower() in reply.lower() for answer in answers)


def first_line_mentions(reply: str, answers: Sequence[str]) -> bool:
    return mentions(reply.strip().partition("\n")[0], answers)
