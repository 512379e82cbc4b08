"""The scorer of a run: a rule, or a caller's function, which may also ask for the row and the slot."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from posbias.errors import InputError, function_name
from posbias.replies.copies import without_copies
from posbias.replies.scoring import RULES, exact, names_code, words
from posbias.retrieval.answerers.identity import identity_of
from posbias.retrieval.tasks.base import Task
from posbias.runs.run import Run
from posbias.storage.rows import Row
from posbias.values import check_choice, check_number

_PICK = "pick"
_SEEN = ("question", "answers", "prompt", "slot", "place", "items", "length", "distance", "options")


@dataclass
class Grader:
    task: Task
    scorer: Callable[..., float] | str
    """A function, the name of a rule, or `pick` if a reply is right when it picks the right option."""
    sources: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """The data's row of each trial, by its `document`."""

    @cached_property
    def _wanted(self) -> list[str]:
        with suppress(TypeError, ValueError):  # some built-in functions have no signature
            names = list(inspect.signature(self.scorer).parameters)[2:]  # type: ignore[arg-type]
            return [name for name in names if name in ("row", "slot")]
        return []

    @property
    def sees_rows(self) -> bool:
        return "row" in self._wanted

    def accepts(self, rule: str, answer: str, row: Row) -> bool:
        if rule != "words":
            return bool((exact if rule == "exact" else self.task.study)(answer, row["answers"]))
        answer = without_copies(answer, row)
        if self.task.rivals:
            return names_code(answer, row["answers"], self.task.rivals(row))
        return words(answer, row["answers"], row["question"])

    def score(self, answer: str, row: Row, source: Mapping[str, Any] | None = None) -> float:
        if isinstance(self.scorer, str):
            return float(row["pick"] == row["slot"] if self.task.picks else self.accepts(self.scorer, answer, row))
        source = source or self.sources.get(row["document"], {})
        more = {"slot": row.get("slot"), "row": {**{name: row[name] for name in _SEEN if name in row}, **source}}
        value = self.scorer(answer, row["answers"], **{name: more[name] for name in self._wanted})
        return check_number("The scorer's value", float(value) if isinstance(value, bool | np.bool_) else value, 0, 1)


def grader_of(run: Run, task: Task, given: str | Callable[..., float] | None) -> Grader:
    """Without one `given`, a saved run keeps its own."""
    saved = run.earlier.get("scorer", "words")
    if callable(given):
        run.settings.update(scorer=function_name(given), scorer_is_function=True, scorer_code=identity_of(given))
        return Grader(task, given)
    if given is None and run.earlier.get("scorer_is_function"):
        raise InputError(
            f"The run in the output folder was scored by the function {saved}. Pass it as scorer= again, "
            f"or score the saved replies by a rule with --scorer ({_PICK if task.picks else ', '.join(RULES)})."
        )
    if task.picks and given not in (None, _PICK):
        raise InputError("In this task a reply is right if it picks the right option. Leave out --scorer.")
    name = _PICK if task.picks else check_choice("--scorer", saved if given is None else given, RULES)
    run.settings.update(scorer=name, scorer_is_function=False)
    return Grader(task, name)


def is_rescoring(run: Run) -> bool:
    """Whether the saved replies were scored by another scorer than this run's."""
    return bool(run.earlier) and any(run.earlier.get(key) != run.settings.get(key) for key in ("scorer", "scorer_code"))
