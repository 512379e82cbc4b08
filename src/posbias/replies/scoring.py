"""Whether a reply is right: the three rules of `--scorer`."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeAlias

from posbias.replies.words import holds_answer, is_answer

Scorer: TypeAlias = Callable[[str, Sequence[str]], float]
"""From a reply, without its reasoning, and the accepted answers to a score from 0 to 1."""

RULES = ("words", "study", "exact")

_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*\n\s*")
_HEADING = re.compile(r"#{1,6} .*")


def rules(study: Scorer) -> dict[str, Scorer]:
    """Each rule by name. The paper's own, `study`, depends on the task."""
    return {"words": words, "study": study, "exact": exact}


def words(reply: str, answers: Sequence[str]) -> bool:
    return holds_answer("\n".join(_opening(reply)[0]), answers)


def exact(reply: str, answers: Sequence[str]) -> bool:
    return is_answer(_opening(reply)[0][-1], answers)


def has_answered(reply: str) -> bool:
    """Whether the part that `words` and `exact` read is complete, so that cutting the rest changed nothing."""
    return _opening(reply)[1]


def _opening(reply: str) -> tuple[list[str], bool]:
    """The paragraphs up to the first that does more than lead in, and whether another begins after it."""
    paragraphs = _PARAGRAPH_BREAK.split(reply.lstrip())
    for count, paragraph in enumerate(paragraphs, 1):
        if not paragraph.rstrip().rstrip("*_").endswith((":", "：")) and not _HEADING.fullmatch(paragraph):
            return paragraphs[:count], count < len(paragraphs)
    return paragraphs, False


# The rules of *Lost in the Middle* (arXiv 2307.03172).


def _normalised(text: str) -> str:
    """Lower case, without punctuation and articles."""
    kept = "".join(c for c in text.lower() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", kept).split())


def mentions(text: str, answers: Sequence[str]) -> bool:
    plain = _normalised(text)
    # An answer such as "The The" would be left empty, and so be found in anything.
    return any(
        wanted in plain if (wanted := _normalised(answer)) else answer.lower() in text.lower() for answer in answers
    )


def contains_value(reply: str, answers: Sequence[str]) -> bool:
    return any(answer.lower() in reply.lower() for answer in answers)


def first_line_mentions(reply: str, answers: Sequence[str]) -> bool:
    return mentions(reply.strip().partition("\n")[0], answers)
