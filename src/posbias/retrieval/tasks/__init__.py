"""The tasks of `posbias retrieve`, one a file."""

from posbias.retrieval.tasks import chain, choice, judge, kv, needle, qa

TASKS = {
    "kv": kv.TASK,
    "needle": needle.TASK,
    "qa": qa.TASK,
    "chain": chain.TASK,
    "choice": choice.TASK,
    "judge": judge.TASK,
}
