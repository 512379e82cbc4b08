"""The influence of each token of a prompt on a local model's answer."""

from collections.abc import Sequence
from typing import Any

from posbias.engine.measuring import Machine, measuring_on
from posbias.errors import PosbiasError, first_line
from posbias.measure.answer import answer_norms
from posbias.models.source import ModelSource
from posbias.models.subject import Subject
from posbias.replies.words import answer_span
from posbias.retrieval.answerers.prompter import Prompter
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row


def measure_influence(
    run: Run, model: Any, source: ModelSource, machine: Machine, prompter: Prompter, prompts: Sequence[Row]
) -> None:
    run.settings["influence_target"] = "answer"
    if not run.missing(prompts, "gradient"):
        return
    # One wording serves all slots of a trial, so that only the item's place differs between them.
    said = {
        row["document"]: (row["reply"][: span[1]], span[1] - span[0])
        for row in reversed(run.measured.rows[: len(prompts)])
        if (span := answer_span(row["reply"], row["answers"]))
    }
    try:
        with measuring_on(run, model, source, machine, prompts) as ready:

            def gradient(batch: Sequence[Row]) -> Measured:
                return Measured([_influence(prompter, ready.subject, p, said.get(p["document"])) for p in batch])

            ready.measure(prompts, gradient, gives="gradient", label="Measuring influence")
    except (PosbiasError, RuntimeError, MemoryError) as error:
        # Quantised weights give no gradients, and a backward pass may not fit. The replies stand all the same.
        cause = error if isinstance(error, PosbiasError) else f"{first_line(error)}."
        run.warn(f"The influence could not be measured. {cause}")


def _influence(prompter: Prompter, subject: Subject, prompt: Row, said: tuple[str, int] | None) -> Row:
    """`said` is a reply up to the end of its answer, and that answer's length. Without it the answer comes bare."""
    wording, answer = prompter.worded(prompt["prompt"], *said) if said else ([], prompt["answer_tokens"].tolist())
    norms = answer_norms(subject, [*prompt["tokens"].tolist(), *wording], answer)
    explained = {"wording": prompter.text(wording), "explained": prompter.text(answer)}
    return {"gradient": norms[: len(prompt["tokens"])], **explained}
