"""Whether a reply is right: the three rules of `--scorer`."""

import re
import string
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from posbias.scoring.copies import codes_in, without_lists
from posbias.scoring.statement import asserted, is_yes_or_no, paragraphs_of, statement_of, yes_or_no
from posbias.scoring.words import holds_answer, is_answer

Scorer: TypeAlias = Callable[[str, Sequence[str]], float]
"""From a reply, without its reasoning, and the accepted answers to a score from 0 to 1."""

RULES = ("words", "study", "exact")
_LIST_NUMBER = re.compile(r"^ {0,8}\d{1,3}[.)] (?=\S)", re.MULTILINE)
"""The numbers of a list's lines are not what it says."""


def words(reply: str, answers: Sequence[str], question: str = "") -> bool:
    if len(_LIST_NUMBER.findall(reply)) > 1 and not any(map(_LIST_NUMBER.match, answers)):
        reply = _LIST_NUMBER.sub("- ", reply)
    text = asserted("\n".join(statement_of(reply, question).paragraphs), answers)
    if is_yes_or_no(answers):
        return yes_or_no(text) in map(yes_or_no, answers)
    return holds_answer(text, answers)


def names_code(reply: str, answers: Sequence[str], rivals: Collection[str]) -> bool:
    """`words` for a look-up. The first paragraph that settles on a code decides, and it must name no rival."""
    for paragraph in paragraphs_of(without_lists(reply, rivals)):
        if is_answer(paragraph.partition("\n")[0], answers):
            return True
        named = [code for code in codes_in(paragraph) if code in rivals]
        if len(named) > 1:  # it lists the items
            continue
        text = asserted(paragraph, [*answers, *named])
        if named and named[0] in codes_in(text):
            return False
        if holds_answer(text, answers):
            return True
    return False


def exact(reply: str, answers: Sequence[str]) -> bool:
    return any(is_answer(paragraph, answers) for paragraph in statement_of(reply).paragraphs)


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
