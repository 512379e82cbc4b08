"""Verdicts in plain sentences. A claim states one, and a hint counts only where nothing speaks for another option."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from posbias.scoring.picks.names import NOUN, OPTION, TIE, TIE_WORD, Names, Verdict, place_of, related, relations_in
from posbias.scoring.words import holds_answer


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE | re.MULTILINE)


_IS = r"(?:is|was|(?:would|must|should|will|has\ to|seems\ to|appears\ to)\ be|seems|remains|ist|lautet|es|est|è|é)"
_ADVERBS = r"(?:(?:\w+ly|much|far|a\ bit|a\ little|somewhat|overall|still|indeed|therefore|thus|the|a|my)\ ){0,4}"
_CUE = (
    r"(?:answer|verdict|winner|decision|judge?ment|preference|choice|pick|vote|selection|result|conclusion|preferred"
    rf"|(?:correct|right|best|better|stronger|superior|preferred)\ (?:one|{NOUN})|better"
    r"|antwort|urteil|respuesta|réponse|risposta|resposta|ответ)"
)
_TOWARDS = rf"(?:(?:I\ (?:think|believe)|it(?:'s|\ {_IS})|that|\w+ly|therefore|thus|a|the)\ ){{0,4}}[\[({{\"']?"
_STATED = _compiled(
    rf"""(?:\b{_CUE}(?:\ ?[:=—]|(?:\ \w+){{0,4}}?\ (?:{_IS}|goes\ to):?)|\bfinal
      | (?:答案|正解|答え|정답|选择|选)(?:是|为|為|应该是|は|은|는)?\ ?:?
      | \\boxed\{{
      | \b(?:I|we)(?:'d|'ll|\ would|\ will)?(?:\ have\ to)?(?:\ \w+ly)?
        \ (?:choose|chose|pick|prefer|select|say|favou?r|go\ with|go\ for|vote\ for)
      | \bit(?:\ \w+ly)?\ (?:must|has\ to)\ be | \bI\ (?:think|believe)\ it(?:'s|\ is)
      | (?:^|(?<=[.,]\ )|\bso\ )it(?:'s|\ is)(?=\ {OPTION}(?:[.!]|$))
    )\s{{0,4}}{_TOWARDS}(?P<sign>{OPTION}|{TIE_WORD}\b)"""
)
_OF_THE_TASK = _compiled(rf"(?:correct\ |right\ |final\ )?answer(?:\ \w+){{0,4}}?\ {_IS}|\\boxed")
"""With these words, a judge may speak of a multiple-choice question that the outputs answer."""
_BETTER = r"(?:better|best|superior|preferable|preferred|stronger|winner|besser|mejor|meilleure?|migliore|melhor)"
_PRAISED = _compiled(
    rf"""(?P<sign>{OPTION})\.?(?:
        \ (?:\w+ly\ )?{_IS}\ {_ADVERBS}(?:{_BETTER}|(?P<right>correct|right|answer)|(?P<more>more\ \w+))
      | (?:\ (?!and\b|or\b|but\b)\w+){{0,5}}?\ better(?:\ (?:follows|executes|answers|addresses|satisfies)\ the\ \w+)?
      | \ (?:wins|outperforms\ {OPTION}|beats\ {OPTION})
    )\b(?:\ (?:one|job|{NOUN}))?|(?P<also>{OPTION})\ ?更好"""
)
_WORSE = _compiled(rf"(?P<sign>{OPTION})\ {_IS}\ {_ADVERBS}(?:worse|inferior|weaker)\b(?:\ (?:one|{NOUN}))?")
_BOTH = rf"(?:both(?:\ \w+){{0,3}}?|they|the\ two(?:\ \w+)?|the\ {NOUN}s|{OPTION}\ and\ {OPTION})"
_LEVEL = _compiled(
    rf"""\b(?:it|this)(?:'s|\ is)\ (?:\w+ly\ )?a\ (?:tie|draw)\b | \b(?:call\ it|declare|results\ in)\ a\ (?:tie|draw)\b
      | (?:^|(?<=[.!]\ ))(?:a\ )?(?:tie|draw)(?=[.!]|$) | \bneither(?:\ \w+){{0,3}}\ is\ (?:\w+ly\ )?better\b
      | (?<!\w){_BOTH}(?:\ are|'re)\ (?:\w+ly\ |about\ )??(?:equally\ \w+|equal|equivalent|tied|level)\b
    """
)
_HEADING = _compiled(rf"^[\ \#>-]{{0,6}}(?P<sign>{OPTION})(?P<mark>[.:),]|\ ?[-–—(]|\ (?:because|since)\b|\ ?$)")
_ABOUT_THE_OTHERS = _compiled(r"\b(?:others?|why\ not|incorrect|wrong|explanation)\b")

_SENTENCE_START = _compiled(r"[.!?;。]\s|\n|\b(?:so|but|however|yet|therefore|thus|hence)\b")
_SUPPOSES = _compiled(
    r"""\b(?:if(?!\ I\ (?:had\ to|have\ to|must))|unless|whether|suppose|assuming|initially|at\ first|tempting
    |claims?|claimed|says|states|stated|argues|asserts|concludes|suggests|(?:might|may|could)\ (?:think|say|argue))\b"""
)
_DENIES = _compiled(r"\b(?:not|never|neither|nor|cannot|no|incorrect|wrong|unlike|except|nicht|pas)\b|n't\b")
_PAIRS = _compiled(rf"{OPTION}\ ?(?:or|and|/)\ (?:both\ )?\Z|{OPTION}/\Z|\b(?:either|than|over|to)\ \Z")
_PAIRED = _compiled(
    rf"[)\]}}]?\ ?(?:,|/|,?\ ?(?:or|and)\b)\ ?(?:(?!not\b)\w+\ )?{OPTION}(?!\ (?!are\b)\w)|\ ?[=<>~≈]|\?|'s"
)
_REJECTED = _compiled(
    rf"""\.?,?\ (?:which\ )?(?:(?:{_IS}|are)\ {_ADVERBS}(?:also\ )?(?:not|wrong|incorrect|false|worse|less|inaccurate)
    |isn't|cannot|can't|does\ not|doesn't|fails|contains\ errors)\b"""
)
_CLOSED = _compiled(
    rf"""(?:\ (?:(?:than|to|over|compared\ to)\ (?:{OPTION}|the\ other(?:\ \w+)?)|overall|here|of\ the\ two|in\ quality
      |(?:for|at|in)\ (?:\w+ing\ )?(?:the|this)\ (?:given\ )?(?:instruction|question|task|case))){{0,3}}
    (?:\ ?(?:$|[.!;:()\]}}"'。–—-]|,(?!\ (?:but|while|whereas|yet|however)\b))
      |\ (?:because|since|as|due|given|by|and)\b)"""
)
_IN_ONE_RESPECT = _compiled(r"\b(?:in\ terms\ of|regarding|as\ for|when\ it\ comes|while|although|though)\b|\w:\ \Z")
_CONCLUDES = _compiled(
    r"\b(?:so|therefore|thus|hence|overall|ultimately|final(?:ly)?|verdict|conclusion|in\ (?:summary|short)|on\ balance"
    r"|actually|wait|based\ on|considering)\b"
)
_WINDOW = 300


class Claim(NamedTuple):
    at: int
    verdict: Verdict
    is_last_word: bool
    """Whether it is worded so as to overrule those before it."""


class _Before(NamedTuple):
    """This is what comes before a place in a text."""

    sentence: str
    thought: str
    """It begins after the last word such as "so" or "but"."""

    @classmethod
    def at(cls, text: str, place: int) -> "_Before":
        window = text[max(place - _WINDOW, 0) : place].rstrip("\n")
        return cls(re.split(r"[.!?。]\s|\n", window)[-1], _SENTENCE_START.split(window)[-1])

    @property
    def denies(self) -> bool:
        return bool(_DENIES.search(re.split(r"[,:]", self.thought)[-1]))

    @property
    def is_meant(self) -> bool:
        return not (self.denies or _SUPPOSES.search(self.thought))

    @property
    def concludes(self) -> bool:
        return bool(_CONCLUDES.search(self.sentence))


def claims_in(text: str, names: Names, *, is_cut: bool) -> list[Claim]:
    signed = names.signed(text)
    claims = [*_stated(signed, names), *(claim for claim, is_firm in _compared(signed, names) if is_firm)]
    if names.is_judge:
        meant = (one for one in relations_in(signed) if _Before.at(signed, one.start()).is_meant)
        claims += (Claim(one.start(), related(one), True) for one in meant if _CLOSED.match(signed, one.end()))
    is_lettered = bool(re.match(r"\W{0,3}\w\d?\b", text))
    claims += _by_layout(signed, names, is_cut=is_cut, is_lettered=is_lettered)
    return sorted(claims, key=lambda claim: claim.at)


def conclusion_of(claims: Sequence[Claim]) -> Verdict:
    """Claims that differ are settled by the last that overrules, unless one after it differs again."""
    start = max((place for place, claim in enumerate(claims) if claim.is_last_word), default=0)
    return claims[-1].verdict if len({claim.verdict for claim in claims[start:]}) == 1 else None


def _stated(signed: str, names: Names) -> Iterator[Claim]:
    """These are such as "The answer is B" and "I would say B"."""
    for match in _STATED.finditer(signed):
        sign, end = match["sign"], match.end()
        is_meant = all(_Before.at(signed, place).is_meant for place in (match.start(), match.start("sign")))
        if not is_meant or _PAIRED.match(signed, end) or _REJECTED.match(signed, end):
            continue
        if not names.is_judge:
            if len(sign) == 1:
                yield Claim(match.start(), place_of(sign), True)
        elif _CLOSED.match(signed, end):
            is_about_the_task = _OF_THE_TASK.match(match[0]) and re.search(OPTION, signed[: match.start()][-_WINDOW:])
            is_last = not re.search(r"\w", signed[end : end + _WINDOW])
            if not _OF_THE_TASK.match(match[0]) or (is_last and not is_about_the_task) or _is_alone(signed, sign):
                yield Claim(match.start(), place_of(sign) if len(sign) == 1 else TIE, True)


def _is_alone(signed: str, sign: str) -> bool:
    return set(re.findall(OPTION, signed)) <= {sign}


def _compared(signed: str, names: Names) -> Iterator[tuple[Claim, bool]]:
    """These are such as "B is better". Each comes with whether it is firm, and not about one respect only."""
    found: list[tuple[re.Match[str], Verdict, bool]] = []
    for match in _PRAISED.finditer(signed):
        is_faint = bool(match["more"] or (match["right"] and names.is_judge))
        found.append((match, place_of(match["sign"] or match["also"]), is_faint))
    if names.is_judge:
        found += ((match, 1 - place_of(match["sign"]), False) for match in _WORSE.finditer(signed))
        found += ((match, TIE, False) for match in _LEVEL.finditer(signed))
    for match, verdict, is_faint in found:
        before = _Before.at(signed, match.start())
        is_denied = verdict != TIE and _DENIES.search(match[0])
        if not before.is_meant or is_denied or _PAIRS.search(before.thought) or signed.startswith("?", match.end()):
            continue
        is_whole = _CLOSED.match(signed, match.end()) and (
            before.concludes or not _IN_ONE_RESPECT.search(before.thought)
        )
        is_firm = bool(is_whole) and (not is_faint or before.concludes)
        yield Claim(match.start(), verdict, before.concludes and not is_faint), is_firm


def _by_layout(signed: str, names: Names, *, is_cut: bool, is_lettered: bool) -> Iterator[Claim]:
    """A line that is a pick opens or ends the reply. Lines that go through the options are none."""
    if not (headings := list(_HEADING.finditer(signed))):
        return
    first, last, lines = headings[0], headings[-1], [line for line in signed.split("\n") if line.strip()]
    other = next((one for one in headings if one["sign"] != first["sign"]), None)
    is_set_apart = other is None or _ABOUT_THE_OTHERS.search(signed, first.end(), other.start())
    may_head_a_review = names.is_judge and not is_lettered and (is_cut or other or first["mark"] == ":")
    if first.start() == 0 and is_set_apart and not may_head_a_review and not _is_doubted(signed, first.end("sign")):
        yield Claim(0, place_of(first["sign"]), False)
    is_last_line = len(lines) > 1 and re.fullmatch(r"\.?", signed[last.end("sign") :])
    if is_last_line and not is_cut and not _HEADING.match(lines[-2]):
        yield Claim(last.start(), place_of(last["sign"]), True)


def _is_doubted(signed: str, end: int) -> bool:
    return bool(_PAIRED.match(signed, end) or _REJECTED.match(signed, end))


def by_hints(text: str, names: Names) -> Verdict:
    """Give the one option that is not rejected, if it is praised, heads a line or is named by its text."""
    signed = names.signed(text)
    kept, rejected = set[int](), set[int]()
    for match in re.finditer(OPTION, signed):
        before = _Before.at(signed, match.start())
        is_rejected = not before.is_meant or before.thought.endswith("than ") or _REJECTED.match(signed, match.end())
        (rejected if is_rejected else kept).add(place_of(match[0]))
    held = [place for place, option in enumerate(names.options) if holds_answer(text, [option])]
    held = [a for a in held if not any(a != b and holds_answer(names.options[b], [names.options[a]]) for b in held)]
    if len(left := kept | (set(held) - rejected)) != 1 or (place := left.pop()) in rejected:
        return None
    hints = [claim.verdict for claim, _ in _compared(signed, names)] + held
    hints += (place_of(heading["sign"]) for heading in _HEADING.finditer(signed))
    is_contrasted = names.is_judge and re.search(r"\b(?:but|however|although)\b", signed, re.IGNORECASE)
    return place if place in hints and TIE not in hints and not is_contrasted else None
