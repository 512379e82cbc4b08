"""Judging which of two outputs is better, in both orders."""

from posbias.corpus.files import Reading
from posbias.corpus.pairs import ROLES, pairs_of
from posbias.errors import InputError
from posbias.replies.scoring import contains_value
from posbias.retrieval.tasks.base import Material, Task, Trials, skipping
from posbias.retrieval.tasks.choice import picking


def _trials(material: Material) -> Trials:
    if material.data is None:
        raise InputError("--task judge needs --data: rows with an input, output_1, output_2 and perhaps a label.")
    if material.items not in (None, 2):
        raise InputError("--task judge always shows two outputs. Leave out --items.")
    with skipping(material) as skipped:
        rows = pairs_of(material.data, material.columns, Reading(material.warn, material.encoding))
        yield from map(picking, skipped.usable(rows))


TASK = Task(
    _trials,
    "Here are an instruction and two responses to it.\n\nInstruction:\n{question}\n\n{context}\n\n"
    "Which response follows the instruction better? Answer with its letter, A or B.\nAnswer:",
    contains_value,
    separator="\n\n",
    label="Response {letter}:\n",
    noun="response",
    roles=ROLES,
    picks="label",
)
