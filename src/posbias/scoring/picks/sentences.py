"""Verdicts in plain sentences, such as "The answer is B" and "B is better"."""

import re
from collections.abc import Iterator
from enum import Enum

from posbias.scoring.picks.names import NOUN, OPTION, TIE, TIE_WORD, Names, Verdict, place_of, related, relations_in
from posbias.scoring.picks.stance import ADVERBS, DENIES, IS, RETRACTS, WINDOW, Before, Claim, compiled, is_doubted

_CUE = (
    r"(?:answer|verdict|winner|decision|judge?ment|preference|choice|pick|vote|selection|result|conclusion|preferred"
    rf"|(?:correct|right|best|better|stronger|superior|preferred)\ (?:one|{NOUN})|better"
    r"|antwort|urteil|respuesta|réponse|risposta|resposta|ответ)"
)
_TOWARDS = rf"(?:(?:I\ (?:think|believe)|it(?:'s|\ {IS})|that|\w+ly|therefore|thus|a|the|la)\ ){{0,4}}[\[({{\"']?"
_STATED = compiled(
    rf"""(?:\b{_CUE}(?:\ ?[:=—]|(?:\ \w+){{0,4}}?\ (?:{IS}|goes\ to):?) | \bfinal
      | (?:答案|正解|答え|정답|结论|结果|选择|选)(?:是|为|為|应该是|は|은|는)?\ ?:?
      | \\boxed\{{ | \|\ ?(?:overall|winner)\ ?\|
      | \b(?:I|we)(?:'d|'ll|\ would|\ will)?(?:\ have\ to)?(?:\ \w+ly)?
        \ (?:choose|chose|pick|prefer|select|say|favou?r|go\ with|go\ for|vote\ for|give\ the\ (?:edge|win|nod)\ to)
      | \bthat\ leaves | \bthe\ (?:one|{NOUN})\ that\ (?:better|best)(?:\ [\w']+){{1,6}}\ is
      | \b(?:therefore|so|thus|hence|wait),?(?=\ {OPTION}\.?\Z)
      | \bit(?:\ \w+ly)?\ (?:must|should|has\ to)\ be | \bI\ (?:think|believe)\ it(?:'s|\ is)
      | (?:^|(?<=[.,;]\ )|\bso\ )it(?:'s|\ is)(?=(?:\ actually)?\ {OPTION}(?:[.!]|$))
    )\s{{0,4}}{_TOWARDS}(?P<sign>{OPTION}|{TIE_WORD}\b)"""
)
_OF_THE_TASK = compiled(rf"(?:correct\ |right\ |final\ )?answer(?:\ \w+){{0,4}}?\ {IS}|\\boxed")
"""With these words, a judge may speak of a multiple-choice question that the outputs answer."""
_BETTER = r"(?:better|best|superior|preferable|preferred|stronger|winner|besser|mejor|meilleure?|migliore|melhor)"
_PRAISED = compiled(
    rf"""(?P<sign>{OPTION})(?:\.|'s\ {NOUN})?(?:
        \ (?:\w+ly\ )?{IS}\ {ADVERBS}(?:{_BETTER}|(?P<right>correct|right|answer)|(?P<more>more\ \w+))
      | (?:\ (?!and\b|or\b|but\b)\w+){{0,5}}?\ better(?:\ (?:follows|executes|answers|addresses|satisfies)\ the\ \w+)?
      | \ (?:wins|takes\ it|лучше|(?:outperforms|beats|edges\ out)(?=\ {OPTION}))
    )\b(?:\ (?:one|job|{NOUN}))?
    | (?P<also>{OPTION})(?:\ ?(?:更好|の方が優れています)
      | (?:(?!{OPTION})[^.\n]){{1,120}}\ (?:making|makes)\ it\ the\ (?:better|best|stronger)\ (?:one|{NOUN}))"""
)
_WORSE = compiled(
    rf"""(?P<sign>{OPTION})\ (?:{IS}\ {ADVERBS}(?:worse|inferior|weaker)\b(?:\ (?:one|{NOUN}))?
      | (?:is\ not\ as\ good\ as|falls\ short\ of|is\ beaten\ by)(?=\ {OPTION}))"""
)
_BOTH = rf"(?:both(?:\ \w+){{0,3}}?|they|the\ two(?:\ \w+)?|the\ {NOUN}s|{OPTION}\ and\ {OPTION})"
_LEVEL = compiled(
    rf"""\b(?:(?:it|this)(?:'s|\ is)(?:\ \w+ly)?|call\ it|declare|results\ in)\ a\ (?:tie|draw)\b
      | (?:^|(?<=[.!]\ ))(?:a\ )?(?:tie|draw)(?=[.!]|$) | \bneither(?:\ \w+){{0,3}}\ is\ (?:\w+ly\ )?better\b
      | {OPTION}\ is\ (?:just\ )?as\ good\ as\ {OPTION} | \bI\ have\ no\ preference\b
      | (?<!\w){_BOTH}(?:\ are|'re)\ (?:\w+ly\ |about\ )??(?:equally\ \w+|equal|equivalent|tied|level)\b"""
)
_SECOND_OF_TWO = compiled(rf"{OPTION}\ ?(?:or|and|/)\ (?:both\ )?\Z|{OPTION}/\Z|\b(?:either|than|over|to)\ \Z")
_CLOSED = compiled(
    rf"""(?:\ (?:(?:(?:than|to|over|compared\ to|que|als)\ (?:la\ )?)?{OPTION}(?:'s)?|than\ the\ other(?:\ \w+)?
      |overall|here|of\ the\ two|in\ quality|in\ every\ (?:respect|way)|on\ all\ counts
      |(?:for|at|in)\ (?:\w+ing\ )?(?:the|this)\ (?:given\ )?(?:instruction|question|task|case))){{0,3}}
    (?:\ ?(?:$|[.!;:()|\]}}"'。–—-]|,(?!\ (?:but|while|whereas|yet|however)\b))
      |\ (?:because|since|as|due|given|by|and|thanks|porque|parce|weil)\b)"""
)
"""The thought ends here, and is not narrowed to one respect."""
_IN_ONE_RESPECT = compiled(
    r"\b(?:in\ terms\ of|regarding|as\ for|when\ it\ comes)\b|\b(?:while|although|though)\ \Z|\w:\ \Z"
)


class Weight(Enum):
    PARTIAL = "it holds in one respect"
    FAINT = "it praises an option, and need not prefer it"
    FIRM = "it is a verdict"


def stated(signed: str, names: Names) -> Iterator[Claim]:
    for match in _STATED.finditer(signed):
        sign, end = match["sign"], match.end()
        is_meant = all(Before.at(signed, place).is_meant for place in (match.start(), match.start("sign")))
        if not is_meant or is_doubted(signed, end):
            continue
        if _is_a_judges(signed, match) if names.is_judge else re.fullmatch(OPTION, sign):
            yield Claim(match.start(), place_of(sign) if len(sign) == 1 else TIE, True)
    for relation in relations_in(signed) if names.is_judge else ():
        if Before.at(signed, relation.start()).is_meant and _CLOSED.match(signed, relation.end()):
            yield Claim(relation.start(), related(relation), True)


def _is_a_judges(signed: str, match: re.Match[str]) -> bool:
    if not _CLOSED.match(signed, match.end()):
        return False
    if not _OF_THE_TASK.match(match[0]):
        return True
    mentions = set(re.findall(OPTION, signed[max(match.start() - WINDOW, 0) : match.end() + WINDOW]))
    return mentions <= {match["sign"]}


def compared(signed: str, names: Names) -> Iterator[tuple[Claim, Weight]]:
    found: list[tuple[re.Match[str], Verdict, bool]] = []
    for match in _PRAISED.finditer(signed):
        if not DENIES.search(match[0]):
            is_faint = bool(match["more"] or (match["right"] and names.is_judge))
            found.append((match, place_of(match["sign"] or match["also"]), is_faint))
    if names.is_judge:
        found += ((match, 1 - place_of(match["sign"]), False) for match in _WORSE.finditer(signed))
        found += ((match, TIE, False) for match in _LEVEL.finditer(signed))
    for match, verdict, is_faint in found:
        before = Before.at(signed, match.start())
        if not before.is_meant or _SECOND_OF_TWO.search(before.thought) or signed.startswith("?", match.end()):
            continue
        weight = Weight.FAINT if is_faint and not before.concludes else Weight.FIRM
        if not _CLOSED.match(signed, match.end()) or (_IN_ONE_RESPECT.search(before.thought) and not before.concludes):
            weight = Weight.PARTIAL
        overrules = before.concludes or RETRACTS.search(signed, max(match.start() - WINDOW, 0), match.start())
        yield Claim(match.start(), verdict, bool(overrules) and not is_faint), weight
