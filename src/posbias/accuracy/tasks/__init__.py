"""The tasks of `retrieve` and `fix`, with one file for each."""

from posbias import registry
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.values import check_choice

TASKS: dict[str, Task] = registry.loaded(__name__, registry.TASKS, "TASK")


def task_of(options: TaskOptions) -> Task:
    return TASKS[check_choice("--task", options.task, TASKS)].sized(options)
