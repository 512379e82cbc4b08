"""Whether two replies to a question say the same, as far as their words show."""

import re

from posbias.scoring.similar import terms_of
from posbias.scoring.spellings import spellings_of
from posbias.scoring.statement import EMPTY_WORDS, asserted, statement_of, yes_or_no

_SHARED = 0.5
_SHORT, _STEM = 3, 6
"""In most languages, the shortest words are only grammar, and the first letters tell a word from others."""
_OPENS_WITH_A_POLE = re.compile(r"\W*(?:yes|no|true|false)\b", re.IGNORECASE)


def stated(reply: str, question: str) -> str:
    return "\n".join(statement_of(reply, question).paragraphs).strip()


def gist(reply: str, question: str) -> set[str]:
    """Give what a reply adds to its question. One that declines or only repeats the question adds nothing."""
    text = asserted(stated(reply, question), [])
    if _OPENS_WITH_A_POLE.match(text) and (pole := yes_or_no(text)):
        return {pole}
    known = {word[:_STEM] for word in terms_of(question)}
    new = {word for word in terms_of(text) if word and word not in EMPTY_WORDS and word[:_STEM] not in known}
    names = {word.casefold() for word in re.findall(r"(?<=\w )[A-Z]\w*", text)}
    telling = {word for word in new if len(word) > _SHORT or word in names or not re.fullmatch("[a-zà-ÿ]+", word)}
    return {_spelt(word) for word in telling or new}


def _spelt(word: str) -> str:
    number = next(filter(str.isdigit, spellings_of(word)), None)
    return number or (word.removesuffix("s")[:_STEM] if word.isalpha() else word)


def agrees(reply: str, reference: str, question: str) -> bool:
    """Half of the shorter one's gist must be in the other. If both have numbers, one's must all be the other's."""
    ours, theirs = gist(reply, question), gist(reference, question)
    fewer, more = sorted(({word for word in own if word.isdigit()} for own in (ours, theirs)), key=len)
    return fewer <= more and len(ours & theirs) >= max(_SHARED * min(len(ours), len(theirs)), 1)
