"""From saved replies to outcomes. Nothing here asks a model, so a run can be scored again at any time."""

from collections.abc import Mapping, Sequence

import numpy as np

from posbias.errors import check_number
from posbias.retrieval import scoring
from posbias.retrieval.reasoning import answer_of, ends_unopened
from posbias.retrieval.scoring import Scorer
from posbias.retrieval.truncation import cut_prompts
from posbias.storage.rows import Row

_NO_REPLY = ("failed", "empty", "filtered")


def scored(rows: Sequence[Row], scorer: Scorer, rules: Mapping[str, Scorer], *, opened: bool) -> list[Row]:
    """The rows with `outcome`, `score`, `reasoned` and `right_by`, the names of the `rules` that accept the reply.

    A reply that never came, or was cut off before its answer, has no score. `opened` says that the chat template
    began a think block.
    """
    cut = cut_prompts(rows)
    # A server's template is not ours to see. That it opens a block shows in the replies which go on to close it.
    shown_open = any(ends_unopened(row["reply"]) for row in rows)

    def judged(row: Row) -> Row:
        if row["ended"] in _NO_REPLY or row["index"] in cut:
            return {"outcome": "prompt_cut" if row["index"] in cut else row["ended"]}
        at_limit = row["ended"] in ("cut_off", "limit")
        answer = answer_of(row["reply"], opened=opened or (shown_open and at_limit))
        reasoned = answer != row["reply"]
        if reasoned and not answer.strip():
            return {"outcome": "cut_off" if at_limit else "empty", "reasoned": True}
        answer = answer.lstrip() if reasoned else answer
        score = checked_score(scorer(answer, row["answers"]))
        found = {
            "reasoned": reasoned,
            "right_by": [name for name, rule in rules.items() if rule(answer, row["answers"])],
        }
        unfinished = row["ended"] == "cut_off" or (at_limit and reasoned)
        if unfinished and not score and not (scorer in (scoring.words, scoring.exact) and scoring.has_answered(answer)):
            return {**found, "outcome": "cut_off"}
        return {**found, "outcome": "correct" if score >= 0.5 else "wrong", "score": score}

    return [{"error": None, **row, "score": None, "reasoned": False, "right_by": None, **judged(row)} for row in rows]


def checked_score(value: object) -> float:
    return check_number("The scorer's value", float(value) if isinstance(value, bool | np.bool_) else value, 0, 1)


def to_ask_again(rows: Sequence[Row], *, faults: bool, limits: bool) -> set[int]:
    """The indices of the requests with `faults`, and of the replies that ran into token `limits`."""
    ends = {*["failed"] * faults, *["cut_off", "limit"] * limits}
    return {row["index"] for row in rows if row.get("ended") in ends} | (cut_prompts(rows) if faults else set())
