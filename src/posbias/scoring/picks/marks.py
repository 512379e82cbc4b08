"""Verdicts in a set form: the marks of MT-Bench, Arena-Hard and Prometheus, tags, JSON, and two scores."""

import re
from collections import defaultdict
from functools import cache

from posbias.scoring.picks.names import NOUN, OPTION, TIE, Names, Verdict, place_of

_KEY = (
    rf"(?:(?:final|overall|my)[\ _]?)?(?:answer|verdict|winner|choice|pick|preference|decision|result|label|option"
    rf"|selection|judge?ment|(?:better|best|preferred|selected|chosen|correct|winning)(?:[\ _]?(?:{NOUN}|one))?)"
)
_MARK = re.compile(
    rf"""\[\[([^\[\]\n]{{1,40}})\]\]
      | \[RESULT\]:?\s?([^\n.\[]{{1,40}})
      | <{_KEY}>([^<]{{1,300}})(?:</|\Z)
      | ["']{_KEY}["']\ ?:\s{{0,3}}(?:["']([^"'\n]{{1,300}})["']|(\d\d?)(?![\d.]))""",
    re.IGNORECASE | re.VERBOSE,
)
_NOT_MEANT_BEFORE = re.compile(r"(?:\b(?:not|than|or)|/|\b(?:rating|score)\b[^\n.]{0,20}) ?[\"']?\Z", re.IGNORECASE)
_NOT_MEANT_AFTER = re.compile(r"[\"']?,? ?(?:(?:if|or|means|for a tie)\b|/)", re.IGNORECASE)
"""A reply may repeat the instruction, which lists all the marks."""
_WINDOW = 40

_NUMBER = r"(\d{1,3}(?:\.\d{1,2})?)(?:\ ?(?:/|out\ of)\ ?\d{1,3})?(?![\w%]|\.\d)"
_PAIR = re.compile(
    rf"""(?:\A|["']?(?:scores?|ratings?)["']?\ ?:\s{{0,3}})[(\[]{{0,2}}\s{{0,9}}{_NUMBER}(?:,\s{{0,9}}|\ (?:vs\.?\ )?)
    {_NUMBER}(?=\s{{0,9}}[)\]]|\.?\ ?(?:\n|\Z))""",
    re.IGNORECASE | re.VERBOSE,
)
_SCORE = re.compile(
    rf"""({OPTION})(?:'s)?(?:[ _"':={{\n-]{{0,12}}(?:overall|total|final|scored?|scores|rating|gets|receives|is|an?|of))
    {{0,4}}(?:["']?\ ?[:=|-])?\ ?["'(\[]{{0,2}}{_NUMBER}(?!\ (?!and\b|points\b|while\b|vs\b)[a-z]|[.)]\ \w+\ [a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
_TABLE = re.compile(rf"\| ?({OPTION}) ?\| ?({OPTION}) ?\|")
_TOTAL_ROW = re.compile(rf"(?ix)\|\ ?(?:overall|total|final)[\w\ ]{{0,9}}\|\ ?{_NUMBER}\ ?\|\ ?{_NUMBER}")
_RANK = re.compile(rf"""({OPTION})["'],\s*["']rank["']: ?([12])\b""")
_IN_ALL = re.compile(r"overall|total|final", re.IGNORECASE)


def by_mark(text: str, names: Names) -> Verdict:
    """The last counts, since a model may change its mind. But JSON may have one for each criterion."""
    has_scores, found = cache(lambda: bool(_scores(text, names))), []
    for mark in _MARK.finditer(text):
        value, before = mark[mark.lastindex or 0], text[max(mark.start() - _WINDOW, 0) : mark.start()]
        if _NOT_MEANT_BEFORE.search(before) or _NOT_MEANT_AFTER.match(text, mark.end()):
            continue
        if not (value.strip().isdigit() and has_scores()) and (verdict := names.as_value(value)) is not None:
            found.append((mark[0], verdict))
    if found and found[-1][0][0] in "\"'":
        verdicts = {verdict for mark, verdict in found if _IN_ALL.match(mark, 1)} or {one for _, one in found}
        return verdicts.pop() if len(verdicts) == 1 else None
    return found[-1][1] if found else None


def by_scores(text: str, names: Names, *, is_cut: bool) -> Verdict:
    """Each of a judge's two outputs needs one score, or among several one that is called its total."""
    if not (scores := _scores(text.rpartition("\n")[0] if is_cut else text, names)):
        return None
    return TIE if scores[0] == scores[1] else int(scores[1] > scores[0])


def _scores(text: str, names: Names) -> tuple[float, float] | None:
    if not names.is_judge:
        return None
    if len(pairs := set(_PAIR.findall(text))) == 1:
        first, second = pairs.pop()
        return float(first), float(second)
    signed = names.signed(re.sub(r"(?i)\b(score|rating)[ _]?([ab12])\b(?=[\"']? ?[:=])", r"\1 option \2", text))
    if (header := _TABLE.search(signed)) and (total := _TOTAL_ROW.search(signed, header.end())):
        by_place = {place_of(header[column]): float(total[column]) for column in (1, 2)}
        return (by_place[0], by_place[1]) if len(by_place) == 2 else None
    if len(ranks := {place_of(sign): -float(rank) for sign, rank in _RANK.findall(signed)}) == 2:
        return ranks[0], ranks[1]
    every, totals = defaultdict[int, set[float]](set), defaultdict[int, set[float]](set)
    for score in _SCORE.finditer(signed):
        every[place_of(score[1])].add(float(score[2]))
        if _IN_ALL.search(signed[max(score.start() - _WINDOW, 0) : score.end()].rpartition("\n")[2]):
            totals[place_of(score[1])].add(float(score[2]))
    for scores in (every, totals):
        if len(scores[0]) == len(scores[1]) == 1:
            return scores[0].pop(), scores[1].pop()
    return None
