"""Whether a reply means what it says of an option, or denies it, supposes it or names it with others."""

import re
from typing import NamedTuple, Self

from posbias.scoring.picks.names import OPTION, Verdict

WINDOW = 300
"""The words that bear on a mention are within so many characters of it."""


def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE | re.MULTILINE)


IS = r"(?:is|was|(?:would|must|should|will|has\ to|seems\ to|appears\ to)\ be|seems|remains|ist|lautet|es|est|è|é)"
ADVERBS = r"(?:(?:\w+ly|much|far|a\ bit|a\ little|somewhat|overall|still|indeed|therefore|thus|the|a|my)\ ){0,4}"
DENIES = compiled(
    r"\b(?:not|never|neither|nor|cannot|no|incorrect|wrong|unlike|except|nicht|pas|rule\ out|eliminate)\b|n't\b"
)
RETRACTS = compiled(r"\b(?:wait|actually|correction|second\ thought|not\ right|I\ was\ wrong|my\ mistake)\b")
_THOUGHT_START = compiled(r"[.!?;。]\s|\n|\b(?:so|but|however|yet|therefore|thus|hence)\b")
_SUPPOSES = compiled(
    r"""\b(?:if(?!\ I\ (?:had\ to|have\ to|must))|unless|whether|suppose|assuming|initially|at\ first|tempting|format
    |claims?|claimed|says|states|stated|argues|asserts|concludes|misconception
    |(?:might|may|could)\ (?:think|say|argue))\b"""
)
_CONCLUDES = compiled(
    r"""\b(?:so|therefore|thus|hence|overall|ultimately|final(?:ly)?|verdict|conclusion|in\ (?:summary|short)
    |on\ balance|actually|wait|based\ on|considering)\b"""
)
_PAIRED = compiled(
    rf"""[)\]}}]?\ ?(?:,|/|,?\ ?(?:or|and)\b)\ ?(?:(?!not\b)\w+\ )?{OPTION}(?!\ (?!are\b)\w)
    |\ ?[=<>~≈]|\?|'s|\ ?[+×÷/]\ ?(?:\d|{OPTION})"""
)
_REJECTED = compiled(
    rf"""\.?,?\ (?:which\ )?(?:(?:{IS}|are)\ {ADVERBS}(?:also\ )?(?:not|wrong|incorrect|false|worse|less|inaccurate)
    |isn't|cannot|can't|does\ not|doesn't|fails|contains\ errors)\b
    |\.?\ ?(?:[-–—:(]\ ?(?:incorrect|wrong|no)\b|❌)"""
)


class Claim(NamedTuple):
    at: int
    verdict: Verdict
    is_last_word: bool
    """Whether it is worded so as to overrule those before it."""


class Before(NamedTuple):
    """This is what comes before a place in a text."""

    sentence: str
    thought: str
    """It begins after the last word such as "so" or "but"."""

    @classmethod
    def at(cls, text: str, place: int) -> Self:
        window = text[max(place - WINDOW, 0) : place].rstrip("\n")
        return cls(re.split(r"[.!?。]\s|\n", window)[-1], _THOUGHT_START.split(window)[-1])

    @property
    def is_meant(self) -> bool:
        return not (DENIES.search(re.split(r"[,:]", self.thought)[-1]) or _SUPPOSES.search(self.thought))

    @property
    def concludes(self) -> bool:
        return bool(_CONCLUDES.search(self.sentence))


def is_rejected(signed: str, end: int) -> bool:
    """Say whether the words after a mention, which ends here, turn it down."""
    return bool(_REJECTED.match(signed, end))


def is_doubted(signed: str, end: int) -> bool:
    return bool(_PAIRED.match(signed, end)) or is_rejected(signed, end)
