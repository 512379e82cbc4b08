"""Which option a reply picks. Where that is not plain, it picks none."""

import re
import unicodedata
from collections.abc import Sequence

from posbias.scoring.words import holds_answer, is_answer

_LONGEST_OPTION = 200
_NOUN = r"(?:option|choice|answer|letter|response|output|assistant)"
_NAMED = rf"(?:(?:the\ )?{_NOUN}\ ?)?"
_LABEL = r"""[(\["']{0,4}(?<![\w.-])(?P<label>[a-z]|\d\d?)(?![\w-]|['’.,]\w)[)\]"']*"""
_ALONE = r"(?!\ *(?:,|/|or\b|and\b)\ *" + _NAMED + r"\(?(?-i:[A-Z]|\d\d?)\b(?!\ (?!are\b)\w))"
_UNPAIRED = r"(?<!\bor\ )(?<!\bnor\ )(?<!\band\ )(?<!\bif\ )(?<!\bwhether\ )"
_CUE = (
    r"(?<!incorrect\ )(?<!wrong\ )\b(?:answer|verdict|winner|(?:correct|right|best|better)\ (?:one|" + _NOUN + r"))"
    r"""["']?(?:\ (?:is|would\ be)\ ?:?|\ ?[:=])"""
)


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE)


_LINE_START = _compiled(rf"(?m)^[\ #>-]*{_NAMED}{_LABEL}(?:(?<=[)\]])|[.:]|\ -|\ *$)")
_VERDICTS = [
    _compiled(rf"(?:\[\[|\\boxed\{{(?:\\text\{{)?|<answer>)\ *{_LABEL}"),
    _compiled(rf"(?:{_CUE}|\bI(?:\ would|'d)?\ (?:choose|pick|prefer|select))\s*{_NAMED}{_LABEL}{_ALONE}"),
]
_PRAISES = [
    _compiled(rf"(?:{_UNPAIRED}{_NOUN}\ ?|{_UNPAIRED}(?<![a-z]\ )){_LABEL}\ is\ (?:the\ |clearly\ |much\ )?{praise}\b")
    for praise in ("(?:correct|right|best|better|superior|preferred)", r"more\ (?:helpful|accurate|relevant|complete)")
]
_BY_RANK = _compiled(rf"\b(?:the\ )?(first|second)(?:\ (?:one|{_NOUN})\b|(?=\ is\b|\.?\Z))|\b{_NOUN}\ ([12])\b")
_NOT_AN_ARTICLE = re.compile(r"(?! [a-z])| (?:because|since|as|is|which)\b")


def picked(answer: str, labels: Sequence[str], options: Sequence[str] = ()) -> int | None:
    """The place of the option that `answer` names by one of the `labels`, or else by the text of one of `options`."""
    text = re.sub(r"[*`$]|(?<!\w)_++|(?<!_)_++(?!\w)", "", unicodedata.normalize("NFKC", answer)).strip()
    text = re.split(r"\n[^\S\n]*+(?:Question|Instruction):", text)[0]  # a base model goes on to invent the next one
    if not options:
        text = _BY_RANK.sub(lambda rank: f"option {labels[(rank[1] or rank[2]).lower() in ('second', '2')]}", text)

    def places(pattern: re.Pattern[str]) -> list[int]:
        return [place for match in pattern.finditer(text) if (place := _place(match, labels, options)) is not None]

    for pattern in _VERDICTS:  # the last counts, since a model may change its mind
        if found := places(pattern):
            return found[-1]
    for pattern in _PRAISES:
        if found := places(pattern):
            return found[0] if len(set(found)) == 1 else None
    if len(set(found := places(_LINE_START))) > 1:  # it lists the options
        return None
    return found[0] if found else _by_text(text, options)


def _place(match: re.Match[str], labels: Sequence[str], options: Sequence[str]) -> int | None:
    """None where the letter is a word, as in "a dog", or begins an option's text, as in "C. S. Lewis"."""
    label, rest = match["label"], match.string[match.start("label") : match.start("label") + _LONGEST_OPTION]
    if label.upper() not in labels:
        return None
    if any(len(option) > 2 and rest.casefold().startswith(option[:_LONGEST_OPTION].casefold()) for option in options):
        return None
    return None if label in "aAiI" and not _NOT_AN_ARTICLE.match(rest, 1) else labels.index(label.upper())


def _by_text(text: str, options: Sequence[str]) -> int | None:
    equal = [place for place, option in enumerate(options) if is_answer(text, [option])]
    held = equal or [place for place, option in enumerate(options) if holds_answer(text, [option])]
    # "New York City" also holds the option "New York".
    longest = [a for a in held if not any(a != b and holds_answer(options[b], [options[a]]) for b in held)]
    return longest[0] if len(longest) == 1 else None
