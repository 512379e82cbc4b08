"""Other ways in which an English reply may write an answer: a small number, a date, or a plural."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

_UNITS = "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
# "One" is left out, since it is more often a pronoun.
_DIGITS = {
    "zero": "0",
    **{word: str(value) for value, word in enumerate([*_UNITS.split(), "eighteen", "nineteen"], 2)},
    **{word: str(10 * value) for value, word in enumerate(_TENS.split(), 2)},
}
_OTHER_WAY = {**_DIGITS, **{digits: word for word, digits in _DIGITS.items()}}
_NUMBER = re.compile(rf"({'|'.join(_OTHER_WAY)})((?: [a-z]+)?)", re.IGNORECASE)
_NUMERAL = rf"(?:one|hundred|thousand|million|billion|{'|'.join(_DIGITS)})"
_LONGER_NUMBER = re.compile(rf"\b{_NUMERAL}(?:[ -]{_NUMERAL})+\b", re.IGNORECASE)
_ALSO_COMMON_WORDS = ("US", "WHO", "IT", "May", "Will", "March")
_DATES = ("%B %d %Y", "%d %B %Y", "%b %d %Y", "%d %b %Y", "%Y-%m-%d")


@lru_cache(maxsize=256)
def spellings_of(answer: str) -> tuple[str, ...]:
    """The answer itself comes first."""
    return answer, *_numbers(answer), *_dates(answer), *_plurals(answer)


def without_lookalikes(text: str, answer: str) -> str:
    """The "five" of "twenty-five" is not five, and the "may" of a sentence is not the month."""
    if answer in _ALSO_COMMON_WORDS and not text.islower():
        return re.sub(rf"\b{answer.lower()}\b", "…", text)
    if answer.casefold().partition(" ")[0] in _DIGITS and not _LONGER_NUMBER.search(answer):
        return _LONGER_NUMBER.sub("…", text)
    return text


def _numbers(answer: str) -> list[str]:
    found = _NUMBER.fullmatch(answer)
    return [_OTHER_WAY[found[1].casefold()] + found[2]] if found and found[1].isascii() else []


def _dates(answer: str) -> list[str]:
    plain = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|[,.]", "", answer)
    for form in _DATES if re.search(r"\d{4}", answer) else ():
        with suppress(ValueError):
            date = datetime.strptime(plain, form)
            ending = "th" if 11 <= date.day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(date.day % 10, "th")
            days, months = (str(date.day), f"{date.day}{ending}"), (f"{date:%B}", f"{date:%b}")
            orders = ("{0} {1} {2}", "{1} {0} {2}", "{0} of {1} {2}")
            written = [order.format(day, month, date.year) for day in days for month in months for order in orders]
            return [*written, date.date().isoformat()]
    return []


def _plurals(answer: str) -> list[str]:
    """Not of a name, since Williams is not William."""
    noun = re.search(r"(?:^| )[a-z]{4,}$", answer.removesuffix("s"))
    return [answer[:-1] if answer.endswith("s") else f"{answer}s"] if noun else []
