"""The tasks of `retrieve` and `fix`, with one file for each."""

from dataclasses import replace

from posbias import registry
from posbias.accuracy.tasks.agreement import Agreement
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.corpus.cutting import peeked
from posbias.corpus.files import check_encoding
from posbias.corpus.logs import answers_in
from posbias.corpus.roles import check_columns
from posbias.errors import InputError
from posbias.values import check_choice

TASKS: dict[str, Task] = registry.loaded(__name__, registry.TASKS, "TASK")


def task_of(options: TaskOptions) -> Task:
    task = TASKS[check_choice("--task", options.task, TASKS)].sized(options)
    if check_choice("--distractors", options.distractors, ("random", "similar")) != "random" and not task.has_documents:
        raise InputError("--distractors is for --task qa. Leave it out, or change the task.")
    return Agreement(**vars(task)) if options.holds in ("log", "references") else task


def looked_into(options: TaskOptions, *, has_task: bool = True) -> TaskOptions:
    """Give the options with what their data `holds`. Unless one `has_task`, questions or documents make it `qa`."""
    if options.data is None or (has_task and not task_of(options).has_documents):
        return options
    encoding = check_encoding(options.encoding)
    data, kind = (options.data, "questions") if options.columns else peeked(options.data, encoding, options.column)
    options = replace(options, task="qa" if kind and not has_task else options.task, data=data)
    if kind != "questions":
        return replace(options, holds=kind or "questions")
    data, holds = answers_in(data, encoding, check_columns(options.columns, TASKS["qa"].roles))
    return replace(options, data=data, holds=holds)
