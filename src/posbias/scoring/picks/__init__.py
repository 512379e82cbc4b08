"""Which option a reply picks, or that it calls a tie. Where that is not plain, it has no verdict."""

import re
import unicodedata
from collections.abc import Sequence

from posbias.scoring.picks.hints import by_hints
from posbias.scoring.picks.layout import by_layout
from posbias.scoring.picks.marks import by_mark, by_scores
from posbias.scoring.picks.names import TIE, Names, Verdict, places_in
from posbias.scoring.picks.sentences import Weight, compared, stated
from posbias.scoring.picks.stance import RETRACTS, Claim

__all__ = ["TIE", "Verdict", "picked", "verdict_of"]

_EMPHASIS = re.compile(r"[*`$🏆👉➡\ufe0f]|<\|\w{1,20}\|>|(?<!\w)_++|(?<!_)_++(?!\w)|\\[()\[\]]")
_LATEX_TEXT = re.compile(r"\\(?:text|math)(?:bf|rm|it|tt|sf)?\{([^{}]{0,200})\}")
_INVENTED_QUESTION = re.compile(r"\n[^\S\n]*+(?:Question|Instruction):")


def verdict_of(answer: str, labels: Sequence[str], options: Sequence[str] = (), *, is_cut: bool = False) -> Verdict:
    """Give the place of the option that `answer` names by one of the `labels`, or by the text of one of `options`.

    Without `options` it is a judge's, and can be a `TIE`. If it `is_cut` short, only a firm verdict counts.
    """
    names, text = Names(labels, [_plain(option) for option in options]), _plain(answer)
    if (verdict := by_mark(text, names)) is not None:
        return verdict
    text = _INVENTED_QUESTION.split(text)[0]  # a base model goes on to invent the next one
    if (verdict := names.as_whole(text)) is not None:
        return verdict
    signed = names.signed(text)
    claims = [*stated(signed, names), *(claim for claim, weight in compared(signed, names) if weight is Weight.FIRM)]
    claims += by_layout(signed, names, is_cut=is_cut, is_lettered=bool(re.match(r"\W{0,3}\w\d?\b", text)))
    if claims:
        return _conclusion(sorted(claims, key=lambda claim: claim.at), signed)
    if (verdict := by_scores(text, names, is_cut=is_cut)) is not None or is_cut:
        return verdict
    return by_hints(text, signed, names)


def _conclusion(claims: Sequence[Claim], signed: str) -> Verdict:
    """The last claim that overrules settles it, unless a later one differs or the reply turns to another option."""
    start, last = max((place for place, claim in enumerate(claims) if claim.is_last_word), default=0), claims[-1]
    verdicts = {claim.verdict for claim in claims[start:]}
    if retraction := RETRACTS.search(signed, last.at + 1):
        verdicts.update(places_in(signed[retraction.end() :]))
    return last.verdict if len(verdicts) == 1 else None


def picked(answer: str, labels: Sequence[str], options: Sequence[str] = ()) -> int | None:
    """A tie picks none."""
    verdict = verdict_of(answer, labels, options)
    return verdict if isinstance(verdict, int) else None


def _plain(text: str) -> str:
    text = _LATEX_TEXT.sub(r"\1", unicodedata.normalize("NFKC", text).replace("’", "'").replace("\r", ""))
    return re.sub(r"[^\S\n]+", " ", _EMPHASIS.sub("", text)).strip()
