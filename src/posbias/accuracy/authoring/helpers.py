"""Setting up all that models do for a run besides answering its trials."""

from dataclasses import dataclass, replace
from typing import Any

from posbias.accuracy.authoring.helper import Helper
from posbias.accuracy.authoring.referee import Referee
from posbias.accuracy.authoring.references import Referencing
from posbias.accuracy.authoring.stage import Authoring
from posbias.accuracy.grading import Grader
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Source
from posbias.errors import InputError
from posbias.runs.run import Run


@dataclass(frozen=True)
class Helpers:
    writer: Helper
    grader: Helper

    def check(self, options: TaskOptions, task: Task, scorer: object, *, at_every_slot: bool) -> None:
        use = "--task qa on --data that has documents and no questions"
        self.writer.check(is_of_use=options.holds == "documents", use=use)
        self.grader.check(is_of_use=task.has_free_replies, use="tasks whose replies are free text, such as qa")
        if at_every_slot and options.holds != "questions" and (task.items or task.positions) < task.positions:
            raise InputError(f"{task.positions} positions need as many items. Lower --positions, or raise --items.")
        if self.grader.model is not None and scorer is not None:
            raise InputError("--grader and --scorer both say when a reply is right. Choose one.")

    @property
    def paths(self) -> list[object]:
        return [self.writer.path, self.grader.path]

    def shown(self) -> dict[str, Any]:
        return {**self.writer.shown(), **self.grader.shown()}

    def prepare(
        self, run: Run, options: TaskOptions, reader: Reader, source: Source, grader: Grader, wanted: int
    ) -> tuple[Source, Grader]:
        """Give the source and the grader with what these add. Where a model labels questions, so many are `wanted`."""
        if self.grader.model is not None:
            grader = replace(grader, referee=(referee := Referee(run, self.grader, reader, options)))
            source = replace(source, has_free_answers=True, has_own_scorer=True)
            if not run.is_dry:
                referee.check()
        if options.holds == "documents":
            source = replace(source, data=Authoring(run, grader.task, options, reader, self.writer).rows(wanted))
        elif options.holds == "log":
            source = Referencing(run, grader.task, source, reader).labelled(wanted)
        return source, grader
