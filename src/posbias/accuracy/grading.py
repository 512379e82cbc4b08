"""From replies to outcomes. No prompt is asked here, so a run can be scored again at any time."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from posbias import version
from posbias.accuracy.identity import identity_of
from posbias.accuracy.tasks import TASKS
from posbias.accuracy.tasks.base import Rule, Task, unanswered
from posbias.errors import InputError, function_name
from posbias.runs.logbook import Logbook
from posbias.schema import Fields, Row
from posbias.scoring.reasoning import answer_of, ends_unopened
from posbias.scoring.room import AT_LIMIT
from posbias.values import check_choice, check_number

_SEEN = ("question", "answers", "prompt", "slot", "place", "items", "length", "distance", "options")
_BY_A_MODEL = "grader"


class Grading(Protocol):
    def grade(self, replies: Sequence[tuple[str, Row]]) -> None:
        """Find the verdict on each answer to its row."""

    def is_right(self, answer: str, row: Row) -> bool | None:
        """Give that verdict, if there is one."""


@dataclass(frozen=True)
class Grader:
    task: Task
    scorer: Callable[..., float] | str
    """It names one of the task's rules, or is a caller's function, which may also ask for the row and the slot."""
    is_new: bool = False
    """Whether the saved replies were scored by another."""
    sources: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """This has the data's row of each trial, by its number."""
    referee: Grading | None = None
    """With this, a model says whether an answer is right."""
    _closings: list[int] = field(default_factory=list)
    """The trials whose replies, in any batch so far, closed a think block that they had not opened."""

    @cached_property
    def wanted(self) -> list[str]:
        with suppress(TypeError, ValueError):  # a rule has no signature, and nor have some built-in functions
            names = list(inspect.signature(self.scorer).parameters)[2:]  # type: ignore[arg-type]
            return [name for name in names if name in ("row", "slot")]
        return []

    def scored(self, rows: Sequence[Row], *, opened: bool) -> list[Row]:
        """Give the rows with their `outcome` and `score`. `opened` says that the chat template began a think block.

        A reply without an answer scores 0. A request that the model never saw whole, or whose reply the server
        withheld, has no score.
        """
        # A server's template is not ours to see. That it opens a block shows in the replies which go on to close it.
        self._closings.extend(row["document"] for row in rows if ends_unopened(row["reply"]))
        shown_open = bool(self._closings)
        shown = self.task.side_by_side(rows)
        answers = [answer_of(row["reply"], opened=opened or (shown_open and row["ended"] in AT_LIMIT)) for row in shown]
        pairs = list(zip(answers, shown, strict=True))
        if self.referee:
            self.referee.grade([(answer, row) for answer, row in pairs if answer.strip() and not _ungraded(row)])
        grades = (_ungraded(row) or self._graded(answer, row) for answer, row in pairs)
        return [{"error": None, **row, **self.task.ungraded(), **own} for row, own in zip(rows, grades, strict=True)]

    def _graded(self, answer: str, row: Row) -> Row:
        at_limit, reasoned = row["ended"] in AT_LIMIT, answer != row["reply"]
        if not answer.strip():
            return {**unanswered(row, "cut_off" if at_limit else "empty"), "reasoned": reasoned}
        answer = answer.lstrip() if reasoned else answer
        is_unfinished = row["ended"] == "cut_off" or (at_limit and reasoned)
        rule: Rule = self.scorer if isinstance(self.scorer, str) else self._by_function
        if self.referee:
            if (is_right := self.referee.is_right(answer, row)) is None:
                return {"outcome": "failed", "error": "the grader gave no verdict"}
            rule = lambda *_: float(is_right)  # noqa: E731
        graded = self.task.graded(answer, row, rule, is_unfinished=is_unfinished)
        return {"reasoned": reasoned, "error": None, **graded}

    def _by_function(self, answer: str, row: Row) -> float:
        assert callable(self.scorer)
        seen = {**{name: row[name] for name in _SEEN if name in row}, **self.sources.get(row["document"], {})}
        more = {"slot": row.get("slot"), "row": seen}
        value = self.scorer(answer, row["answers"], **{name: more[name] for name in self.wanted})
        return check_number("The scorer's value", float(value) if isinstance(value, bool | np.bool_) else value, 0, 1)


def _ungraded(row: Row) -> Row | None:
    """Give the outcome of a request that has no reply to grade."""
    if row.get("prompt_cut"):
        return {"outcome": "prompt_cut"}
    if row["ended"] in ("failed", "filtered"):
        return {"outcome": row["ended"]}
    return unanswered(row, row["ended"]) if row["ended"] in ("empty", "refused") else None


def grader_of(
    logbook: Logbook, task: Task, given: str | Callable[..., float] | None, parser: object, model: str | None
) -> Grader:
    """Without a scorer `given` or a `parser`, a saved run keeps its own. `model` names one that grades instead."""
    if model:
        is_new = logbook.is_resumed and logbook.recall("grader") != model
        logbook.note(grader=model, scorer=_BY_A_MODEL, scorer_is_function=False, scorer_code=None)
        return Grader(task, task.rules[0], is_new=is_new)
    if given is None and logbook.recall("grader"):
        raise InputError(
            f"The run in the output folder was graded by {logbook.recall('grader')}. Pass it as --grader again, or "
            "choose another --out."
        )
    task, has_new_parser = _parsing(logbook, task, parser)
    saved, code = logbook.recall("scorer", task.rules[0]), identity_of(given) if callable(given) else None
    if given is None and logbook.recall("scorer_is_function"):
        raise InputError(
            f"The run in the output folder was scored by the function {saved}. Pass it as scorer= again, "
            f"or score the saved replies by a rule with --scorer ({', '.join(task.rules)})."
        )
    if not callable(given) and len(task.rules) == 1 and given not in (None, *task.rules):
        raise InputError(f"This task on this data has only one rule, {task.rules[0]}. Leave out --scorer.")
    scorer = given if callable(given) else check_choice("--scorer", saved if given is None else given, task.rules)
    name = scorer if isinstance(scorer, str) else function_name(scorer)
    logbook.note(scorer=name, scorer_is_function=callable(given), scorer_code=code)
    is_new = has_new_parser or (saved, logbook.recall("scorer_code")) != (name, code)
    return Grader(task, scorer, is_new=logbook.is_resumed and is_new)


def _parsing(logbook: Logbook, task: Task, given: object) -> tuple[Task, bool]:
    """Give the task with its parser, and whether the saved replies were read by another."""
    saved = logbook.recall("parser"), logbook.recall("parser_code")
    if given is None and saved[1]:
        raise InputError(f"The replies in the output folder were read by the parser {saved[0]}. Pass it again.")
    parser = saved[0] if given is None else given
    task, name, code = task.parsing(parser), parser, None
    if not isinstance(parser, str | None):
        name, code = getattr(parser, "pattern", None) or function_name(parser), identity_of(parser)
    if parser is not None:
        logbook.note(parser=name, parser_code=code)
    return task, (name, code) != saved


def by_todays_rule(rows: Sequence[Row], settings: Fields) -> Sequence[Row]:
    """Give a saved result's rows, scored again if another version's rule scored them, so that they can be compared."""
    is_by_rule = settings.get("scorer") in TASKS[settings["task"]].rules and not settings["scorer_is_function"]
    if settings.get("rules") == version.RULES or not is_by_rule or settings.get("parser"):
        return rows
    marked = [{**row, "prompt_cut": row["outcome"] == "prompt_cut"} for row in rows]
    grader = Grader(TASKS[settings["task"]], settings["scorer"])
    return grader.scored(marked, opened=settings.get("opens_reasoning", False))
