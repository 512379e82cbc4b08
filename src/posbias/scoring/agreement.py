"""Whether two replies to a question say the same, as far as their words show."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from posbias.scoring.similar import terms_of
from posbias.scoring.spellings import spellings_of
from posbias.scoring.statement import EMPTY_WORDS, asserted, statement_of, yes_or_no

_SHARED = 0.5
_SHORT, _STEM = 3, 6
"""In most languages, the shortest words are only grammar, and the first letters tell a word from others."""
_EMPTY = EMPTY_WORDS | {"were", "being", "does", "they", "them", "their"}
_HABITUAL, _FEWEST_USES = 0.25, 3
_OPENS_WITH_A_POLE = re.compile(r"\W*(?:yes|no|true|false)\b", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|never|cannot|no longer)\b|n['’]t\b", re.IGNORECASE)
_FIRST_POINT = re.compile(r"^[ \t]*1[.)] +\S", re.MULTILINE)
_POINT = re.compile(r"^[ \t]*\d\d?(?:[.)](?!\d)|\Z)", re.MULTILINE)
_SOURCE = r"(?:document|passage|doc|source|item|chunk|context|excerpt|snippet|citation|ref|reference)"
_NUMBERS = r"\d{1,3}(?:(?:, ?| and |, and )\d{1,3})*(?![\d%]|[.,]\d)"
_CITATION = re.compile(
    rf"""(?P<noun>\b{_SOURCE}s?)(?:[ _]?ids?)?["'*]{{0,2}}:? ?[#*\[("]{{0,3}}{_NUMBERS}[\])"]{{0,2}}"""
    rf"|\b(?:first|second|third|fourth|fifth|last|final|\d+(?:st|nd|rd|th)) (?P<ranked>{_SOURCE})\b"
    rf"|(?<=\S)(?<!\bis)(?<!:) ?(?:\[\^?{_NUMBERS}\]|\(\d\d?\)|【\d[^】]{{0,30}}】)",
    re.IGNORECASE,
)


def without_citations(reply: str) -> str:
    """The number of a cited document changes with its slot, and so would give that away."""
    return _CITATION.sub(lambda cited: cited["noun"] or cited["ranked"] or "", reply)


def stated(reply: str, question: str) -> str:
    return "\n".join(statement_of(reply, question).paragraphs).strip()


def gist(reply: str, question: str) -> set[str]:
    """Give what a reply adds to its question. One that declines or only repeats the question adds nothing."""
    text = asserted(without_citations(stated(_without_numbering(reply), question)), [])
    if _OPENS_WITH_A_POLE.match(text) and (pole := yes_or_no(text)):
        return {pole}
    known = {word[:_STEM] for word in terms_of(question)}
    new = {word for word in terms_of(text) if word and word not in _EMPTY and word[:_STEM] not in known}
    names = {word.casefold() for word in re.findall(r"\b[A-Z]\w*", text)}
    telling = {word for word in new if len(word) > _SHORT or word in names or not re.fullmatch("[a-zà-ÿ]+", word)}
    return {_spelt(word) for word in telling or new}


def _without_numbering(reply: str) -> str:
    """Any two lists would share their numbers. The last can be cut off before its stop."""
    return _POINT.sub("-", reply) if _FIRST_POINT.search(reply) else reply


def _spelt(word: str) -> str:
    number = next(filter(str.isdigit, spellings_of(word)), None)
    return number or (word.removesuffix("s")[:_STEM] if word.isalpha() else word)


def boilerplate_of(replies: Mapping[str, str]) -> list[str]:
    """Give the words that a model puts into its replies to many different questions, such as those of a greeting."""
    uses = Counter(word for question, reply in replies.items() for word in gist(reply, question))
    return sorted(word for word, count in uses.items() if count >= max(_HABITUAL * len(replies), _FEWEST_USES))


def agrees(reply: str, reference: str, question: str, boilerplate: Collection[str] = ()) -> bool:
    """Half of the shorter one's gist must be in the other, and their numbers and negations must not differ.

    Where many questions have one answer, nothing but boilerplate is left of it. The gists must then be equal.
    """
    whole = gist(reply, question), gist(reference, question)
    ours, theirs = (own.difference(boilerplate) for own in whole)
    if not (ours and theirs):
        return bool(whole[0]) and whole[0] == whole[1] and _is_denial(reply) == _is_denial(reference)
    fewer, more = sorted(({word for word in own if word.isdigit()} for own in (ours, theirs)), key=len)
    is_alike = fewer <= more and len(ours & theirs) >= _SHARED * min(len(ours), len(theirs))
    return is_alike and (ours <= {"yes", "no"} or _is_denial(reply) == _is_denial(reference))


def _is_denial(reply: str) -> bool:
    opening = re.split(r"[.!?,;]\s", stated(reply, ""), maxsplit=1)[0]
    return bool(_NEGATION.search(opening))
