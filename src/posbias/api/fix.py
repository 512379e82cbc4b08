"""`posbias.fix`."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from posbias.api.finish import finish
from posbias.api.retrieve import DEFAULT_MODEL, task_settings
from posbias.corpus.documents import Documents
from posbias.corpus.files import check_encoding
from posbias.corpus.sources import Data, describe
from posbias.corpus.windows import packed
from posbias.engine.measuring import Machine
from posbias.engine.prompts import CHARACTERS_A_TOKEN, encoder_of
from posbias.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    check_object,
    function_name,
    listed,
)
from posbias.fixing.makers import MAKERS
from posbias.fixing.plan import TEXT_WINDOWS, Proof, make_plan
from posbias.fixing.procedure import CORRECTIONS, MODEL, Procedure
from posbias.models.source import ModelSource
from posbias.results.fix import summarise
from posbias.results.result import Result
from posbias.retrieval.answerers.local import Local
from posbias.retrieval.budget import reply_budget
from posbias.retrieval.layout import Layout, read_template
from posbias.retrieval.scoring import RULES, Scorer, rules
from posbias.retrieval.tasks import TASKS
from posbias.retrieval.tasks.base import Material
from posbias.runs.run import started
from posbias.stats.bootstrap import ENOUGH_UNITS

_TEXT_TOKENS = 160


def fix(
    model: Any = None,
    *,
    out: str | os.PathLike[str],
    method: str | Sequence[str] = "lora",
    steps: int = 60,
    max_harm: float = 0.01,
    text: Data = None,
    task: str | None = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | None = None,
    trials: int = 24,
    template: str | os.PathLike[str] | None = None,
    chat_template: bool = True,
    template_options: str | dict[str, Any] | None = None,
    scorer: str | Scorer = "words",
    max_new_tokens: int | None = None,
    tokenizer: Any = None,
    batch_size: int | str = "auto",
    dtype: Any = "auto",
    device: Any = "auto",
    device_map: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Try corrections of a model's position bias, choose one or none, and prove it on trials used for nothing else.

    Args:
        model: A local model as for `profile`, which is left as it was.
        out: The folder for the result, each correction that is tried, and the corrected checkpoint.
        method: Any of `gains`, `lora`, `rope` and `bias`.
        steps: Of fitting `gains` and `lora`.
        max_harm: The largest relative rise of the loss on ordinary text that a correction may cause.
        text: That ordinary text. By default, built-in English text.
        task: With this or `data`, corrections are fitted, chosen and proved on separate trials of your task. Without
            them they are fitted and chosen on built-in tasks, and proved on `kv`.
        trials: Of the proof.

    The other arguments are those of `retrieve`.
    """
    methods = list(dict.fromkeys(check_choice("--method", name, MAKERS) for name in listed(method)))
    if not methods or out is None:
        raise InputError("fix needs a --method, and an --out folder for what it finds.")
    settings = {
        **task_settings(task or "kv", data, positions, items, length, seed),
        "own_task": task is not None or data is not None,
        "methods": methods,
        "steps": check_count("--steps", steps),
        "max_harm": check_number("--max-harm", max_harm, least=0),
        "text": describe(text),
        "scorer": function_name(scorer) if callable(scorer) else check_choice("--scorer", scorer, RULES),
    }
    if len(settings["lengths"]) > 1:
        raise InputError("fix takes one --length. To see others, run retrieve on its result.")
    spec, folder = TASKS[settings["task"]], Path(out).expanduser()
    check_count("--trials", trials, least=ENOUGH_UNITS)
    machine = Machine(dtype, device, device_map, batch_size)
    source = ModelSource(DEFAULT_MODEL if model is None else model, tokenizer, revision, trust_remote_code)
    _check_folder(folder, source)
    with started("fix", settings, out=out, overwrite=overwrite, quiet=quiet) as run:
        run.require({"template": spec.template if template is None else read_template(template, run.warn)})
        options = check_object("--template-options", template_options)
        local = Local(run, source, machine, chat_template=chat_template, template_options=options, influence_trials=0)
        layout = Layout(spec, run.settings["template"], positions, local.ruler, spec.depth_in_tokens)
        material = Material(data, seed, run.warn, run.tell, column, check_encoding(encoding))
        proof = Proof(layout, material, items, settings["lengths"], trials, settings["own_task"])
        documents = Documents(text, run.warn, tell=run.tell, most_text=CHARACTERS_A_TOKEN * _TEXT_TOKENS * TEXT_WINDOWS)
        windows = list(islice(packed(documents, encoder_of(source.tokenizer), _TEXT_TOKENS), TEXT_WINDOWS))
        plan = make_plan(proof, local, windows, steps)
        run.expect(plan.prompts)
        budget = reply_budget(run, local, [prompt for prompt in plan.prompts if "answers" in prompt], max_new_tokens)
        run.require({"max_new_tokens": budget})
        judge = scorer if callable(scorer) else rules(spec.study)[scorer]
        Procedure(run, plan, local, source, machine, judge, folder)(methods)
        return finish(run, summarise(run.measured.rows, run.settings))


def _check_folder(folder: Path, source: ModelSource) -> None:
    """The folder `model` gets replaced, so it must be one that an earlier fix wrote, and not the model to be fixed."""
    checkpoint = folder / MODEL
    if checkpoint.exists() and (
        not (folder / CORRECTIONS).is_dir() or Path(source.name).resolve() == checkpoint.resolve()
    ):
        raise InputError(f"The corrected model would replace {checkpoint}. Name another --out folder.")
