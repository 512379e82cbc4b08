"""Filling `--length` for a server whose tokenizer is unknown, from its own counts of two short prompts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from posbias.retrieval.answerers import Answerer
from posbias.retrieval.answerers.server import Server
from posbias.retrieval.context import prompt_text
from posbias.retrieval.counting import estimated_tokens
from posbias.retrieval.tasks.base import Task, Trial

_SAMPLE = 1200
"""Estimated tokens: enough to be typical of the text, and few enough for any server to read whole."""


def calibrated(answerer: Answerer, task: Task, trial: Trial, lengths: Sequence[int]) -> Trial:
    """Set the answerer's ruler from the text of `trial`, and return that with its distractors unused."""
    if not (lengths and isinstance(answerer, Server) and answerer.needs_calibration):
        return trial
    taken, size = [], 0
    for item in trial.distractors:
        taken.append(item)
        if (size := size + estimated_tokens(item)) > min(_SAMPLE, min(lengths) / 2):
            break
    answerer.calibrate(*(prompt_text(task, trial.question, [*others, *trial.relevant]) for others in ([], taken)))
    return replace(trial, distractors=chain(taken, trial.distractors))
