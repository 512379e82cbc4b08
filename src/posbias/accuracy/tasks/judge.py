"""Judging which of two outputs is better, in both orders."""

from posbias.accuracy.tasks.picking import Picking, trial_of
from posbias.accuracy.tasks.trials import Source, Trials, skipping
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.files import Reading
from posbias.corpus.pairs import OUTPUT_COLUMNS, ROLES, pairs_of
from posbias.errors import InputError


def _trials(source: Source) -> Trials:
    if source.data is None:
        raise InputError("--task judge needs --data: rows with an input, output_1, output_2 and perhaps a label.")
    if source.items not in (None, 2):
        raise InputError("--task judge always shows two outputs. Leave out --items.")
    with skipping(source) as skipped:
        rows = pairs_of(source.data, source.columns, source.labels, Reading(source.warn, source.encoding))
        yield from map(trial_of, skipped.usable(rows))


_TEMPLATE = (
    "Here are an instruction and two responses to it.\n\nInstruction:\n{question}\n\n{context}\n\n"
    "Which response follows the instruction better? Answer with its letter, A or B.\nAnswer:"
)
TASK = Picking(
    _trials,
    Wording(_TEMPLATE, "\n\n", label="Response {letter}:\n"),
    noun="response",
    roles=ROLES,
    parts={"{question}": ("instruction", "input", "prompt"), "{context}": OUTPUT_COLUMNS},
)
