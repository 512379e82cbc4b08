"""Which part of a reply states its answer: not a greeting before it, a digression after it, or what it denies."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n\s*+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s++|\n")
_INVENTED_QUESTION = re.compile(r"\n[ *#]*+(?:Question|Q):")
_ONLY_FORM = re.compile(r"#{1,6} .*|[-*_=\s]{3,}")
_ASSENT = "sure thing|sure|certainly|of course|absolutely|okay|ok|alright"
_GREETING = rf"(?:{_ASSENT}|hello|hi|no problem|got it|understood|(?:great|good) question)\W*$"
_INTENTION = "|".join(
    [
        r"let(?: me| us|['’]s)",
        r"(?:I|we)(?:['’]ll| will| need to| can (?:help|look|check|answer|find|do))",
        r"(?:I['’]d be |I['’]m |I am )?(?:happy|glad) to",
        r"here(?:['’]s| is| are) (?:what|the answer)",
        r"to (?:find|answer|determine|solve)|thanks?(?: you)? for|step \d|the user",
        r"I(?:['’]ve| have)? (?:found (?:it|the answer)|looked|checked|searched|reviewed|read)",
    ]
)
_ANNOUNCES = re.compile(
    rf"\W{{0,9}}(?:{_GREETING}|(?:(?:{_ASSENT}|well|hmm|first|next|now|yes),? )?(?:{_INTENTION})\b)", re.IGNORECASE
)
_MARKED_ANSWER = re.compile(r"^[ *#>_-]*+(?:final answer\b|answer[ *_]*+:)|\bthe final answer is\b", re.I | re.M)
_CONCLUDES = re.compile(r"\W{0,9}(?:so|thus|therefore|hence|in (?:conclusion|summary|short)|the answer is)\b", re.I)

_SOURCE = r"(?:document|passage|doc|source|text|context)"
_CITATION = (
    rf"\b{_SOURCE} ?#?\d+\b|\b{_SOURCE}s \d+(?:(?:,| and|, and) \d+){{0,9}}\b|\bone of the {_SOURCE}s"
    r"|(?<=[\w.] )\[\d+\]"
)
_DECLINING = (
    r"(?:\b(?:I|we)(?: do not| don['’]t| cannot| can['’]t| could not| couldn['’]t| am unable to|['’]m unable to) "
    r"(?:know|find|tell|say|determine|answer|see|confirm)"
    rf"|\b{_SOURCE}s?(?: provided| given)? (?:do|does|did)(?: not|n['’]t) "
    r"(?:mention|say|contain|state|specify|provide|give)"
    rf"|\bno (?:information|mention|indication)|\bnone of the (?:\w+ )?{_SOURCE}s|\bno one (?:knows|is named))\b"
    r"(?:(?! but | however| although)[^.,;:!?\n])*+"
)
_NOT_AN_ANSWER = re.compile(f"{_CITATION}|{_DECLINING}|\\byes or no\\b", re.IGNORECASE)
_DENIAL = r"(?:\bnot|n['’]t|\brather than|\binstead of) (?:(?:in|at|on|by|from|the|an?) ){0,2}[*\"'`]{0,3}"
_CLAUSE_ENDS = r"""[ *_"'`]*+(?:[.,;:!)\]}—–\n]|- |\Z)| (?:it|they|he|she|this|that|there|the|I|we|because)\b"""
_YES_OR_NO = re.compile(rf"\b(?:yes\b|no(?={_CLAUSE_ENDS}))", re.IGNORECASE)


class Statement(NamedTuple):
    paragraphs: list[str]
    is_complete: bool
    """Whether the reply goes on after them, so that cutting its end changed nothing."""


def paragraphs_of(reply: str) -> list[str]:
    """Up to where a base model goes on to invent the next question."""
    text = reply.strip()
    before = _INVENTED_QUESTION.split(text, maxsplit=1)[0]
    return _PARAGRAPH_BREAK.split(text if leads_in(before) else before)


def statement_of(reply: str) -> Statement:
    """A later paragraph that is marked as the answer; or else the opening, and a conclusion if there is one."""
    paragraphs = paragraphs_of(reply)
    marked = [place for place, paragraph in enumerate(paragraphs) if _MARKED_ANSWER.search(paragraph)]
    rest = paragraphs[marked[-1] if marked else 0 :]
    count = next((count for count, paragraph in enumerate(rest, 1) if not leads_in(paragraph)), None)
    if count is None:
        return Statement(rest, False)
    conclusion = [last for last in rest[count:][-1:] if _CONCLUDES.match(last)]
    return Statement(rest[:count] + conclusion, count < len(rest) or bool(_INVENTED_QUESTION.search(reply)))


def leads_in(paragraph: str) -> bool:
    text = paragraph.strip()
    if text.rstrip("*_").endswith((":", "：", "!", "！", "...", "…")) or _ONLY_FORM.fullmatch(text):
        return True
    return bool(_ANNOUNCES.match(_SENTENCE_END.split(text)[-1]) or (_ANNOUNCES.match(text) and _is_plan(text)))


def _is_plan(text: str) -> bool:
    """Whether a text that begins by announcing something is more than a greeting before its answer."""
    return len(_SENTENCE_END.split(text, maxsplit=1)[0].split()) > 3


def asserted(text: str, answers: Sequence[str]) -> str:
    """`text` without its citations, what it declines to say, and any of the `answers` that it denies."""
    if not any(map(_NOT_AN_ANSWER.search, answers)):
        text = _NOT_AN_ANSWER.sub(" … ", text)
    for answer in answers:
        if not any(re.search(_DENIAL + re.escape(answer), other, re.IGNORECASE) for other in answers):
            text = re.sub(rf"{_DENIAL}{re.escape(answer)}(?!\w)", " … ", text, flags=re.IGNORECASE)
    return text


def is_yes_or_no(answers: Sequence[str]) -> bool:
    return bool(answers) and all(answer.casefold().strip(" .!") in ("yes", "no") for answer in answers)


def yes_or_no(text: str) -> str | None:
    """The first that the text says. The "no" of "no port" is no answer."""
    found = _YES_OR_NO.search(text)
    return found[0].casefold() if found else None
