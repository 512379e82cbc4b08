"""The ways in which a reply names an option. Each is replaced by one character, which the patterns call `OPTION`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Literal, TypeAlias

from posbias.scoring.words import is_answer

TIE: Final = "tie"
Verdict: TypeAlias = int | Literal["tie"] | None
"""It is the place of an option, a tie, or nothing that can be read."""

_FIRST = 0xE000
OPTION = "[\ue000-\ue0ff]"
NOUN = (
    "(?:option|choice|answer|letter|response|output|assistant|model|candidate|completion|summary|solution|reply"
    "|antwort|respuesta|réponse|risposta|resposta|opción|opção|opzione|letra|ответ|选项|回答|助手)"
)
TIE_WORD = r"(?:tied?(?:\ ?\(bothbad\))?|draw|equal|same|unentschieden|empate|égalité|平局|平手)"

_LETTER_OR_DIGIT = "[a-zà-ÿ0-9]"
_LABEL = r"(?:[a-z]|\d\d?)"
_MENTION = rf"""
    (?<!{_LETTER_OR_DIGIT})(?:the\ )?(?:
        (?P<rank>first|second|third|fourth)(?:\ (?:one|{NOUN})\b|(?=\ is\b|\.?\Z))
      | {NOUN}[\ _]?\#?(?:[(\["'](?P<named_within>{_LABEL})[)\]"']|(?P<named>{_LABEL})(?!{_LETTER_OR_DIGIT}|[.,]\d))
      | [(\["'](?P<within>{_LABEL})[)\]"']
      | (?<![.'°-])(?P<bare>{_LABEL})(?!{_LETTER_OR_DIGIT}|['.-]{_LETTER_OR_DIGIT}|,\d)
    )"""
_NO_ARTICLE = re.compile(
    r"(?! [a-z0-9])| (?:because|since|as|is|was|which|and|or|than|over|vs|has|does|wins|seems|would|ist|es|est|takes)\b"
)
_TWICE = re.compile(rf"(?m)(^[ #>-]{{0,6}})?({OPTION})([.:)])? ?[-–:]? ?[(\"']?\2[)\"']?")
_RELATION = re.compile(rf"({OPTION}) ?(>>?|<<?|==?|~=?|≈) ?({OPTION})")
_LONGEST_OPTION, _RANKS = 300, ("first", "second", "third", "fourth")


def place_of(sign: str) -> int:
    return ord(sign) - _FIRST


def _once(twice: re.Match[str]) -> str:
    """A line that begins with a letter and its text stays a heading."""
    return f"{twice[2]}." if twice[1] is not None and (twice[3] or not twice.start()) else twice[2]


def places_in(text: str) -> list[int]:
    return list(map(place_of, re.findall(OPTION, text)))


@dataclass(frozen=True)
class Names:
    labels: Sequence[str]
    options: Sequence[str]
    """These are the texts by which a reply can name them too. A judge has none."""

    @property
    def is_judge(self) -> bool:
        return not self.options

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """The longest text comes first, since "New York City" also holds the option "New York"."""
        texts = sorted(enumerate(option.rstrip(".") for option in self.options), key=lambda one: -len(one[1]))
        own = (
            rf"(?<![\w-])(?P<text{place}>{re.escape(text)})(?!\w|[.,]\d)|"
            for place, text in texts
            if 2 < len(text) <= _LONGEST_OPTION or (text.lstrip("-").isdigit() and "1" not in self.labels)
        )
        return re.compile("".join(own) + _MENTION, re.IGNORECASE | re.VERBOSE)

    def signed(self, text: str) -> str:
        """Give `text` with the sign of each option that it names. A letter that is followed by its text counts once."""
        signed = self._pattern.sub(self._sign, re.sub(OPTION, " ", text))
        return _TWICE.sub(_once, signed)

    def _sign(self, match: re.Match[str]) -> str:
        way = match.lastgroup or ""
        place = int(way.removeprefix("text")) if way.startswith("text") else self._place(way, match)
        return match[0] if place is None else chr(_FIRST + place)

    def _place(self, way: str, match: re.Match[str]) -> int | None:
        label = match[way]
        if way == "rank":
            place = _RANKS.index(label.lower())
            is_named = self.is_judge or match[0].lower().endswith(("option", "choice"))
            return place if is_named and place < len(self.labels) else None
        if way in ("bare", "named") and not _NO_ARTICLE.match(match.string, match.end()):
            is_word = label in "ai" or (way == "bare" and (label in "AI" or label.islower()))
            if is_word:
                return None
        if label.upper() in self.labels:
            return self.labels.index(label.upper())
        return int(label) - 1 if self.is_judge and way.startswith("named") and label in ("1", "2") else None

    def as_whole(self, text: str) -> Verdict:
        """Give the verdict of a text that is nothing else, such as `B`, `A>B` or `tie`."""
        text = text.strip(" \n.:!。\"'")
        if self.is_judge and re.fullmatch(TIE_WORD, text, re.IGNORECASE | re.VERBOSE):
            return TIE
        if re.fullmatch(rf"[(\[]?{OPTION}[.)\]]?", signed := self.signed(text)):
            return places_in(signed)[0]
        if self.is_judge:
            return related(relation) if (relation := _RELATION.fullmatch(signed)) else None
        equal = [place for place, option in enumerate(self.options) if is_answer(text, [option])]
        return equal[0] if len(equal) == 1 else None

    def as_value(self, text: str) -> Verdict:
        """Within a mark, a judge's options can also be numbers, and the label after its last one is a tie."""
        if self.is_judge and (value := text.strip(" \n.\"'()").upper()) not in self.labels:
            if value in ("1", "2"):
                return int(value) - 1
            if value in ("C", "3", "BOTH", "NEITHER"):
                return TIE
        return self.as_whole(text)


def relations_in(signed: str) -> list[re.Match[str]]:
    return list(_RELATION.finditer(signed))


def related(relation: re.Match[str]) -> Verdict:
    left, sign, right = relation.groups()
    return place_of(left) if ">" in sign else place_of(right) if "<" in sign else TIE
