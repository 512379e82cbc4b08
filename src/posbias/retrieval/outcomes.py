"""From saved replies to outcomes. Nothing here asks a model, so a run can be scored again at any time."""

from collections.abc import Mapping, Sequence
from typing import Any

from posbias import version
from posbias.replies.picks import picked
from posbias.replies.reasoning import answer_of, ends_unopened
from posbias.replies.room import AT_LIMIT
from posbias.replies.scoring import RULES
from posbias.replies.statement import statement_of
from posbias.retrieval.answerers import REPLY_FIELDS
from posbias.retrieval.grading import Grader
from posbias.retrieval.tasks import TASKS
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row


def score(run: Run, grader: Grader, first: int = 0, stop: int | None = None) -> None:
    """Score these of the run's rows. Only then are secrets taken out of the replies."""
    rows = list(run.measured.rows)
    judged = scored(rows[first:stop], grader, opened=run.settings.get("opens_reasoning", False))
    rows[first:stop] = map(run.masked, judged)
    run.measured = Measured(rows)


def scored(rows: Sequence[Row], grader: Grader, *, opened: bool) -> list[Row]:
    """The rows with `outcome`, `score`, `reasoned` and `right_by`, the names of the rules that accept the reply.

    A reply without an answer scores 0. A request that the model never saw whole, or whose reply the server withheld,
    has no score. `opened` says that the chat template began a think block. Where a prompt has `labels`, its row also
    gets the place of the reply's `pick`.
    """
    # A server's template is not ours to see. That it opens a block shows in the replies which go on to close it.
    shown_open = any(ends_unopened(row["reply"]) for row in rows)

    def judged(row: Row) -> Row:
        if row.get("prompt_cut"):
            return {"outcome": "prompt_cut"}
        if row["ended"] in ("failed", "filtered"):
            return {"outcome": row["ended"]}
        if row["ended"] in ("empty", "refused"):
            return _unanswered(row, row["ended"])
        at_limit = row["ended"] in AT_LIMIT
        answer = answer_of(row["reply"], opened=opened or (shown_open and at_limit))
        reasoned = answer != row["reply"]
        if not answer.strip():
            return {**_unanswered(row, "cut_off" if at_limit else "empty"), "reasoned": reasoned}
        answer = answer.lstrip() if reasoned else answer
        read = _picking if "labels" in row else _answering
        unfinished = row["ended"] == "cut_off" or (at_limit and reasoned)
        return {"reasoned": reasoned, **read(answer, row, grader, unfinished)}

    unscored = {"score": None, "reasoned": False, "right_by": None}
    return [
        {"error": None, **row, **unscored, **({"pick": None} if "labels" in row else {}), **judged(row)} for row in rows
    ]


def _answering(answer: str, row: Row, grader: Grader, unfinished: bool) -> Row:
    right_by = [rule for rule in RULES if grader.accepts(rule, answer, row)]
    value = float(grader.scorer in right_by) if isinstance(grader.scorer, str) else grader.score(answer, row)
    is_cut_off = unfinished and not value and not statement_of(answer).is_complete
    return {**(_unanswered(row, "cut_off") if is_cut_off else _graded(value)), "right_by": right_by}


def _picking(answer: str, row: Row, grader: Grader, unfinished: bool) -> Row:
    pick = picked(answer, row["labels"], row["options"])
    if pick is None and (isinstance(grader.scorer, str) or unfinished or not row["answers"]):
        return _unanswered(row, "cut_off" if unfinished else "unreadable")
    graded = _graded(grader.score(answer, {**row, "pick": pick})) if row["answers"] else {"outcome": "unlabelled"}
    return {"pick": pick, **graded}


def _unanswered(row: Row, outcome: str) -> Row:
    return {"outcome": outcome, "score": 0.0 if row["answers"] else None, "right_by": []}


def _graded(value: float) -> Row:
    return {"outcome": "correct" if value >= 0.5 else "wrong", "score": value}


def by_todays_rule(rows: Sequence[Row], settings: Mapping[str, Any]) -> Sequence[Row]:
    """A saved result's rows, scored again if another version's rule scored them. Only then can they be compared."""
    if settings.get("rules") == version.RULES or settings.get("scorer") not in RULES or settings["scorer_is_function"]:
        return rows
    marked = [{**row, "prompt_cut": row["outcome"] == "prompt_cut"} for row in rows]
    grader = Grader(TASKS[settings["task"]], settings["scorer"])
    return scored(marked, grader, opened=settings.get("opens_reasoning", False))


def forget(run: Run, *, faults: bool, first: int = 0, stop: int | None = None) -> None:
    """Mark as not yet made the replies that ran into a lower limit than this run's, and requests with `faults`."""

    def is_due(row: Row) -> bool:
        if row.get("ended") == "failed" or row.get("prompt_cut"):
            return faults
        return row.get("ended") in AT_LIMIT and row["max_new_tokens"] < run.settings["max_new_tokens"]

    rows = run.measured.rows
    if again := {row["index"] for row in rows[first:stop] if is_due(row)}:
        gone = set(REPLY_FIELDS) - {"status"}  # which tells a prompt that is rejected again from a server that broke
        kept = [{k: v for k, v in row.items() if row["index"] not in again or k not in gone} for row in rows]
        run.measured = Measured(kept)
