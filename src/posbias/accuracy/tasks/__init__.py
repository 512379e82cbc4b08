"""The tasks of `retrieve` and `fix`, with one file for each."""

from dataclasses import replace

from posbias import registry
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.corpus.cutting import peeked
from posbias.corpus.files import check_encoding
from posbias.errors import InputError
from posbias.values import check_choice

TASKS: dict[str, Task] = registry.loaded(__name__, registry.TASKS, "TASK")


def task_of(options: TaskOptions) -> Task:
    task = TASKS[check_choice("--task", options.task, TASKS)].sized(options)
    if check_choice("--distractors", options.distractors, ("random", "similar")) != "random" and not task.has_documents:
        raise InputError("--distractors is for --task qa. Leave it out, or change the task.")
    return task


def looked_into(options: TaskOptions, *, has_task: bool = True) -> tuple[TaskOptions, bool]:
    """Give the options, and whether their data has only documents. Unless one `has_task`, questions make it `qa`."""
    if has_task and not task_of(options).has_documents:
        return options, False
    data, kind = (
        (options.data, "questions")
        if options.columns
        else peeked(options.data, check_encoding(options.encoding), options.column)
    )
    return replace(options, task="qa" if kind and not has_task else options.task, data=data), kind == "documents"
