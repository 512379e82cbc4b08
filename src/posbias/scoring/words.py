"""Finding an answer in a text as whole words, whatever its case, punctuation, articles and way of writing numbers."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import regex

from posbias.scoring.spellings import spellings_of, without_lookalikes

# These scripts use no spaces, or attach particles to a word. Each of their characters counts as a word.
_SCRIPTS = (
    "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan Arabic Hebrew Bengali Tamil Telugu Kannada Malayalam"
)
_ATTACHING = "[[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS.split()) + r"ー]&&[\p{L}\p{M}]]"
_PART = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_ATTACHING}]"
_WORD = regex.compile(
    rf"""({_ATTACHING}
    | (?: (?<!{_PART}|[.\-%)]) (?:-\.?|\.) (?=\d) )?  # the sign or the point that begins a number
      {_PART}+ (?: (?<=\d) [.,] \d {_PART}* )*
      (?: (?<=\p{{L}}) [+\#]+ (?!{_PART}) )?  # as in C++
    )""",
    regex.V1 | regex.VERBOSE,
)
_NAME = regex.compile(rf"{_PART}{{2,}}+(?:[-_./:@]++{_PART}++)++", regex.V1)
_GROUPING = regex.compile(r"(?<=\d)[\u00a0\u2009\u202f'’](?=\d{3}(?!\d))")
_INVISIBLE = regex.compile(r"[\u00ad\u200c\u200d\u2060\ufe0f]")
_SUFFIXES, _ARTICLES = ("s", "d", "m", "ll", "re", "ve"), ("a", "an", "the")

# What stands between two words: white space, only punctuation, or the apostrophe of an ending such as 's.
_SPACE, _MARK, _APOSTROPHE = " ", "|", "'"
_BREAK = "[ |']"
_NO_BREAKS = str.maketrans("", "", _SPACE + _MARK + _APOSTROPHE)
_SKIPPED = "(?:(?:a|an|the)[ |])*"


def holds_answer(text: str, answers: Sequence[str]) -> bool:
    spellings = (spelling for answer in answers for spelling in spellings_of(answer))
    return any(_holds(text, one) and _holds(_without_longer_names(text, one), one) for one in spellings)


def _holds(text: str, answer: str) -> bool:
    """The two plain cases come first, since compiling a pattern for each answer of a large file takes seconds."""
    if not (kept := _kept_words(answer)):
        return _holds_as_written(text, answer)
    spelt = _spelt(text)
    if _SPACE.join(["", *kept, ""]) in spelt.replace(_MARK, _SPACE):
        return True
    run_together = spelt.translate(_NO_BREAKS)
    return all(word.replace(_SPACE, "") in run_together for word in kept) and bool(_pattern(kept).search(spelt))


def _without_longer_names(text: str, answer: str) -> str:
    """`get_user_history` is not `get_user`. An underscore always joins, and other marks do if they join the answer."""
    text = without_lookalikes(text.replace("\\_", "_"), answer)  # Markdown escapes an underscore
    is_name = _NAME.fullmatch(answer) and any(map(str.isalpha, answer))
    joining = "_" + "".join(mark for mark in "-./:@" if is_name and mark in answer)
    if not any(mark in text for mark in joining):
        return text
    marks, letters = regex.escape(joining), _letters(answer)

    def kept(name: regex.Match[str]) -> str:
        return name[0] if _letters(name[0]) in letters else " name "

    return regex.sub(rf"(?<!{_PART}){_PART}++(?:[{marks}]++{_PART}++)++", kept, text, flags=regex.V1)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def is_answer(text: str, answers: Sequence[str]) -> bool:
    return any(
        _pattern(kept).fullmatch(_spelt(text)) if (kept := _kept_words(answer)) else _equals_as_written(text, answer)
        for answer in answers
    )


def answer_span(text: str, answers: Sequence[str]) -> tuple[int, int] | None:
    """Where `text` first has an answer just as that is written, apart from case."""
    found = [
        regex.search(rf"(?<!{_PART}){regex.escape(answer)}(?!{_PART})", text, regex.V1 | regex.I) for answer in answers
    ]
    return min((match.span() for match in found if match), default=None)


def _holds_as_written(text: str, answer: str) -> bool:
    """For an answer of only articles or symbols, such as "A" or "*", which normalising would leave empty."""
    found = regex.search(rf"(?<!\w){regex.escape(answer.strip())}(?!\w)", text)
    return bool(found) or _equals_as_written(text, answer)


def _equals_as_written(text: str, answer: str) -> bool:
    return _words(text) == _words(answer) if _words(answer) else text.strip().rstrip(".") == answer.strip().rstrip(".")


def _words(text: str) -> list[tuple[str, str]]:
    """Each word in its normal form, with the kind of break after it."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", _GROUPING.sub("", text))).casefold()
    _, *parts = _WORD.split(text.replace("’", "'").replace("−", "-").replace("n't", "nt"))
    words, gaps = parts[::2], parts[1::2]

    def kind(gap: str, following: str) -> str:
        if gap == "'" and following in _SUFFIXES:
            return _APOSTROPHE
        return _SPACE if not following or any(map(str.isspace, gap)) else _MARK

    return [
        (_by_value(word), kind(gap, after)) for word, gap, after in zip(words, gaps, [*words[1:], ""], strict=False)
    ]


@lru_cache(maxsize=1)
def _spelt(text: str) -> str:
    return _SPACE + "".join(word + gap for word, gap in _words(text))


def _by_value(word: str) -> str:
    """One spelling of a number: `1,200.50` gives `1200.5`. The leading zeros of a code such as `007` stay."""
    if word.isalpha() or not regex.fullmatch(r"-?[\d.,]+", word):
        return word.replace(",", _SPACE)
    word = "".join(str(unicodedata.decimal(character, character)) for character in word)
    if regex.fullmatch(r"-?\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?", word):
        word = word.replace(",", "")
    elif regex.fullmatch(r"-?(\d+,\d{1,2}|\d{1,3}(\.\d{3})+,\d+|\d{1,3}(\.\d{3}){2,})", word):  # as in German
        word = word.replace(".", "").replace(",", ".")
    elif "," in word:  # a list, or a date such as May 5,2008
        return _SPACE.join(map(_by_value, word.split(",")))
    if not (number := regex.fullmatch(r"(-?)(\d*)(?:\.(\d+))?", word)):
        return word
    sign, whole, fraction = number[1], number[2], (number[3] or "").rstrip("0")
    return sign + (whole if len(whole) > 2 else str(int(whole or 0))) + (f".{fraction}" if fraction else "")


@lru_cache(maxsize=256)
def _kept_words(answer: str) -> tuple[str, ...]:
    """Without articles, and so none at all if it has no other words."""
    words = _words(answer)
    if all(word in _ARTICLES for word, _ in words):
        return ()
    # An "a" that ends the answer or is an initial, as in "vitamin A" and "A.A. Milne", is no article.
    return tuple(
        word
        for place, (word, gap) in enumerate(words)
        if word not in _ARTICLES or (word == "a" and (gap == _MARK or place == len(words) - 1))
    )


@lru_cache(maxsize=256)
def _pattern(kept: tuple[str, ...]) -> regex.Pattern[str]:
    """What an answer of these words looks like in a `_spelt` text."""
    body = _within(kept[0])
    for before, word in pairwise(kept):
        digits = before[-1].isdigit() and word[0].isdigit()
        body += f"(?:{_BREAK}{_SKIPPED}){'' if digits else '?'}{_within(word)}"
    return regex.compile(f"[ |]{_SKIPPED}{body}{_BREAK}")


def _within(word: str) -> str:
    """A word may be written with marks in it, as "U.S." is, and with a space between a number and its unit."""

    def between(left: str, right: str) -> str:
        if left.isalpha() and right.isalpha():
            return "[|']?"
        return "[ |]?" if left.isalpha() or right.isalpha() else ""

    return regex.escape(word[0]) + "".join(between(a, b) + regex.escape(b) for a, b in pairwise(word))
