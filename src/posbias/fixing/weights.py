"""A fix that changes a local model."""

from itertools import islice
from typing import Any

from posbias.corpus.documents import Documents
from posbias.corpus.sources import Data
from posbias.corpus.windows import packed
from posbias.engine.prompts import CHARACTERS_A_TOKEN, encoder_of
from posbias.fixing.plan import TEXT_WINDOWS, make_plan
from posbias.fixing.procedure import Procedure
from posbias.results.fix import summarise
from posbias.retrieval.answerers.local import Local
from posbias.retrieval.budget import reply_budget
from posbias.retrieval.grading import Grader
from posbias.retrieval.layout import Layout
from posbias.retrieval.tasks.base import Material
from posbias.runs.run import Run
from posbias.storage.names import MODEL

_TEXT_TOKENS = 160


def fix_weights(
    run: Run,
    layout: Layout,
    material: Material,
    local: Local,
    grader: Grader,
    *,
    text: Data,
    trials: int,
    max_new_tokens: int | None,
) -> dict[str, Any]:
    """The findings."""
    if not run.earlier:
        run.team.first(lambda: run.staging.check_free([f"{MODEL}/config.json"]))
    documents = Documents(text, run.warn, tell=run.tell, most_text=CHARACTERS_A_TOKEN * _TEXT_TOKENS * TEXT_WINDOWS)
    windows = list(islice(packed(documents, encoder_of(local.source.tokenizer), _TEXT_TOKENS), TEXT_WINDOWS))
    plan = make_plan(layout, material, local.prompter, windows, {**run.settings, "trials": trials})
    run.expect(plan.prompts)
    budget = reply_budget(run, local, [prompt for prompt in plan.prompts if "answers" in prompt], max_new_tokens)
    run.require({"max_new_tokens": budget})
    Procedure(run, plan, local, grader)(run.settings["methods"])
    return summarise(run.measured.rows, run.settings)
