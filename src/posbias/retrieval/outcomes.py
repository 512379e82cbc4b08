"""From saved replies to outcomes. Nothing here asks a model, so a run can be scored again at any time."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from posbias.errors import PosbiasError
from posbias.replies import scoring
from posbias.replies.picks import picked
from posbias.replies.reasoning import answer_of, ends_unopened
from posbias.retrieval.answerers import REPLY_FIELDS
from posbias.retrieval.grading import Grader
from posbias.retrieval.truncation import cut_prompts
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row

_NO_REPLY = ("failed", "empty", "filtered")


def score(run: Run, grader: Grader, count: int | None = None) -> None:
    """Score the run's first `count` rows, or all."""
    rows = run.measured.rows
    try:
        judged = scored(rows[:count], grader, opened=run.settings.get("opens_reasoning", False))
    except Exception as error:
        if not run.persistent and run.team.rank == 0:  # the replies may have cost hours or money
            with suppress(OSError, PosbiasError):
                run.folder = Path(tempfile.mkdtemp(prefix="posbias-"))
                run.save(even_unchanged=True)
        if run.folder:
            error.add_note(f"The replies are saved. Call again with a mended scorer and out={str(run.folder)!r}.")
        raise
    run.measured = Measured([*judged, *rows[len(judged) :]])


def scored(rows: Sequence[Row], grader: Grader, *, opened: bool) -> list[Row]:
    """The rows with `outcome`, `score`, `reasoned` and `right_by`, the names of the rules that accept the reply.

    A reply that never came, or was cut off before its answer, has no score. `opened` says that the chat template
    began a think block. Where a prompt has `labels`, its row also gets the place of the reply's `pick`.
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
        read = _picking if "labels" in row else _answering
        unfinished = row["ended"] == "cut_off" or (at_limit and reasoned)
        return {"reasoned": reasoned, **read(answer, row, grader, unfinished)}

    unscored = {"score": None, "reasoned": False, "right_by": None}
    return [
        {"error": None, **row, **unscored, **({"pick": None} if "labels" in row else {}), **judged(row)} for row in rows
    ]


def _answering(answer: str, row: Row, grader: Grader, unfinished: bool) -> Row:
    value = grader.score(answer, row)
    found = {"right_by": [name for name, rule in grader.rules.items() if rule(answer, row["answers"])]}
    is_whole = grader.scorer in (scoring.words, scoring.exact) and scoring.has_answered(answer)
    return {**found, **({"outcome": "cut_off"} if unfinished and not value and not is_whole else _graded(value))}


def _picking(answer: str, row: Row, grader: Grader, unfinished: bool) -> Row:
    pick = picked(answer, row["labels"], row["options"])
    if pick is None and (grader.scorer is None or unfinished or not row["answers"]):
        return {"outcome": "cut_off" if unfinished else "unreadable"}
    graded = _graded(grader.score(answer, {**row, "pick": pick})) if row["answers"] else {"outcome": "unlabelled"}
    return {"pick": pick, **graded}


def _graded(value: float) -> Row:
    return {"outcome": "correct" if value >= 0.5 else "wrong", "score": value}


def forget(run: Run, *, faults: bool, limits: bool, first: int = 0) -> None:
    """From row `first` on, mark as not yet made the requests with `faults`, and replies that hit token `limits`."""
    rows, ends = run.measured.rows, {*["failed"] * faults, *["cut_off", "limit"] * limits}
    again = {row["index"] for row in rows if row.get("ended") in ends} | (cut_prompts(rows) if faults else set())
    if again := {index for index in again if index >= first}:
        kept = [{k: v for k, v in row.items() if row["index"] not in again or k not in REPLY_FIELDS} for row in rows]
        run.measured = Measured(kept)
