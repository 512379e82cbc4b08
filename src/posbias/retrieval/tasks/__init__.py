"""The tasks of `posbias retrieve`, one a file."""

from posbias.retrieval.tasks import kv, needle, qa

TASKS = {"kv": kv.TASK, "needle": needle.TASK, "qa": qa.TASK}
