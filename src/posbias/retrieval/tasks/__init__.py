"""The tasks of `posbias retrieve`, one a file."""

from posbias import registry
from posbias.retrieval.tasks.base import Task

TASKS: dict[str, Task] = registry.loaded(__name__, registry.TASKS, "TASK")
