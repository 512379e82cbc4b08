"""Verdicts that a reply gives by its lines: a pick that opens or ends it, or the one that is ticked in a list."""

import re
from collections.abc import Iterator

from posbias.scoring.picks.names import OPTION, Names, place_of
from posbias.scoring.picks.stance import Claim, compiled, is_doubted

_HEADING = compiled(rf"^[\ \#>-]{{0,6}}(?P<sign>{OPTION})(?P<mark>[.:),]|\ ?[-–—(]|\ (?:because|since)\b|\ ?$)")
_ABOUT_THE_OTHERS = compiled(r"\n.{0,80}\b(?:the\ others?|other\ \w+s|why\ not|explanation)\b")
_TICKED = compiled(r".{0,200}?(?:[-–—:(]\ ?(?:correct|right)\b|✅|✓|✔)")


def by_layout(signed: str, names: Names, *, is_cut: bool, is_lettered: bool) -> Iterator[Claim]:
    """`is_lettered` says that the reply begins with a bare label, which a judge would not head a review with."""
    if not (headings := list(_HEADING.finditer(signed))):
        return
    first, last, lines = headings[0], headings[-1], [line for line in signed.split("\n") if line.strip()]
    other = next((one for one in headings if one["sign"] != first["sign"]), None)
    is_set_apart = other is None or _ABOUT_THE_OTHERS.search(signed, first.end("sign"), other.start())
    may_head_a_review = names.is_judge and not is_lettered and (is_cut or other or first["mark"] == ":")
    if first.start() == 0 and is_set_apart and not may_head_a_review and not is_doubted(signed, first.end("sign")):
        yield Claim(0, place_of(first["sign"]), False)
    ticked = [one for one in headings if _TICKED.match(signed, one.end("sign"))]
    if other and not names.is_judge and len(ticked) == 1:
        yield Claim(ticked[0].start(), place_of(ticked[0]["sign"]), False)
    is_last_line = len(lines) > 1 and re.fullmatch(r"\.?", signed[last.end("sign") :])
    if is_last_line and not is_cut and not _HEADING.match(lines[-2]):
        yield Claim(last.start(), place_of(last["sign"]), True)
