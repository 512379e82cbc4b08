"""The part of a retrieval's report that shows replies: how the scorers differ on them, and some failures."""

from posbias.accuracy.retrieve.schema import RetrieveSummary
from posbias.render.page import Block, Section, Table, Verbatim
from posbias.schema import Fields

_RULES = {
    "words": "it states an answer, as whole words",
    "study": "the paper's rule: it has an answer, even inside another word",
    "exact": "it states an answer and nothing else",
}


def disagreement(summary: RetrieveSummary) -> list[str]:
    """A sentence, if `words` or `study` would score any reply otherwise."""
    found = summary.get("scorers")
    others = {rule: count for rule in ("words", "study") if found and (count := found["disagree"][rule])}
    if not found or not others:
        return []
    counts = " and ".join(f"with {rule} on {count:,}" for rule, count in others.items())
    return [f"The scorer {summary['settings']['scorer']} disagrees {counts} of {found['replies']:,} replies."]


def reply_sections(summary: RetrieveSummary) -> list[Section]:
    sections = []
    if (found := summary.get("scorers")) and found["replies"]:
        rows = [
            [rule, meaning, f"{found['right'][rule]:,}", f"{found['disagree'][rule]:,}"]
            for rule, meaning in _RULES.items()
        ]
        header = ["--scorer", "A reply is right if", "Right", f"Differs from {summary['settings']['scorer']}"]
        blocks: list[Block] = [
            Table(header, rows, f"The {found['replies']:,} scored replies under each rule", prose=True),
            *(
                _reply(summary, row, f"right by {' and '.join(row['right_by']) or 'no rule'}")
                for row in found["examples"]
            ),
        ]
        sections.append(Section("Where the scorers disagree", blocks))
    if summary["failures"]:
        failures = [_reply(summary, row, row["outcome"].replace("_", " ")) for row in summary["failures"]]
        sections.append(Section("Examples of failures", failures))
    return sections


def _reply(summary: RetrieveSummary, row: Fields, judgement: str) -> Verbatim:
    reply = row["error"] or row["reply"]
    place = f"{summary.get('noun', 'item').capitalize()} {row['place'] + 1} of {row['items']}"
    expected = f"expected {row['answers'][0][:60]!r}, " if row["answers"] else ""
    caption = f"{place}, {judgement}: {expected}got {reply[:80]!r}"
    return Verbatim(caption, f"{row['prompt']}\n\n--- reply ---\n{reply[:6100]}")
