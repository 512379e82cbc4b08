"""The influence of each token of a prompt on a local model's answer."""

from collections.abc import Sequence
from typing import Any, cast

from posbias.accuracy.readers.local import Local
from posbias.accuracy.readers.prompter import Prompter
from posbias.accuracy.retrieve.survey import Survey
from posbias.errors import PosbiasError, first_line
from posbias.influence.answer import answer_norms
from posbias.influence.measuring import measuring_on
from posbias.models.subject import Subject
from posbias.runs.run import Run
from posbias.runs.storage.rows import Measured
from posbias.schema import Row
from posbias.scoring.words import answer_span
from posbias.stats.looks import Look


def ask_and_explain(survey: Survey, trials: int) -> Look:
    """Get the replies of a local model, and then the influence in the first `trials`, from one loading of it."""
    run, local = survey.asker.run, cast(Local, survey.asker.reader)
    run.note(influence_trials=trials, influence_target="answer")
    with local.loaded() as model:
        with local.tuned(model):
            look = survey()
        _measure(run, local, model, [prompt for prompt in survey.prompts if prompt["document"] < trials])
    return look


def _measure(run: Run, local: Local, model: Any, prompts: Sequence[Row]) -> None:
    if not run.missing(prompts, "gradient"):
        return
    # One wording serves all slots of a trial, so that only the item's place differs between them.
    said = {
        row["document"]: (row["reply"][: span[1]], span[1] - span[0])
        for row in reversed(run.rows[: len(prompts)])
        if (span := answer_span(row["reply"], row["answers"]))
    }
    try:
        with measuring_on(run, model, local.source, local.machine, prompts) as ready:

            def gradient(batch: Sequence[Row]) -> Measured:
                return Measured([_influence(local.prompter, ready.subject, p, said.get(p["document"])) for p in batch])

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
