"""A reply that states no verdict may still leave just one option standing."""

import re

from posbias.scoring.picks.names import OPTION, TIE, Names, Verdict, place_of
from posbias.scoring.picks.sentences import Weight, compared
from posbias.scoring.picks.stance import DENIES, Before, compiled, is_rejected
from posbias.scoring.statement import is_yes_or_no, yes_or_no
from posbias.scoring.words import holds_answer

_DOUBTS = compiled(r"\b(?:but|however|although|not\ sure|unsure|incorrect|wrong)\b")
_NEXT_SENTENCE = re.compile(r"[.!?]\s+\w")


def by_hints(text: str, signed: str, names: Names) -> Verdict:
    """Give the one that is not rejected, if it is praised or its text is in the last sentence, and no doubt follows."""
    kept, rejected = dict[int, int](), set[int]()
    for match in re.finditer(OPTION, signed):
        before = Before.at(signed, match.start())
        if not before.is_meant or before.thought.endswith("than ") or is_rejected(signed, match.end()):
            rejected.add(place_of(match[0]))
        else:
            kept[place_of(match[0])] = match.end()
    held = [place for place, option in enumerate(names.options) if _holds(text, option)]
    held = [a for a in held if not any(a != b and holds_answer(names.options[b], [names.options[a]]) for b in held)]
    if len(left := kept.keys() | (set(held) - rejected)) != 1 or (place := left.pop()) in rejected:
        return None
    after = re.split(OPTION, signed[kept.get(place, 0) :])[0]
    is_polar = place in held and is_yes_or_no([names.options[place]])
    if not is_polar and (_DOUBTS.search(after) or (place not in kept and DENIES.search(after))):
        return None
    praised = [claim.verdict for claim, weight in compared(signed, names) if weight is not Weight.PARTIAL]
    is_stated = place in held and (is_polar or not _NEXT_SENTENCE.search(after))
    return place if (is_stated or place in praised) and TIE not in praised else None


def _holds(text: str, option: str) -> bool:
    return yes_or_no(text) == yes_or_no(option) if is_yes_or_no([option]) else holds_answer(text, [option])
