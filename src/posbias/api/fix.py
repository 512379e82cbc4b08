"""`posbias.fix`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from posbias.api.asking import ModelOptions, options_from
from posbias.api.finish import finish
from posbias.corpus.sources import Data, describe
from posbias.corrections.prompt import FOR_DOCUMENTS, FOR_OPTIONS, PROMPT_METHODS
from posbias.errors import InputError, check_choice, check_count, check_number, listed
from posbias.fixing.folder import check_folder
from posbias.fixing.prompting.documents import DocumentChanges
from posbias.fixing.prompting.options import OptionChanges
from posbias.fixing.prompting.stages import Changes, Stages, trials_of
from posbias.results.result import Result
from posbias.retrieval.answerers import Answerer
from posbias.retrieval.grading import Grader, grader_of
from posbias.retrieval.layout import Layout
from posbias.retrieval.options import TaskOptions
from posbias.retrieval.tasks.base import Material, Task
from posbias.runs.run import Run, started
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.storage.rows import Measured

_WEIGHT_METHODS = ("gains", "lora", "rope", "bias")
_TRIALS, _PROMPT_TRIALS = 24, 100


def fix(
    model: Any = None,
    *,
    out: str | os.PathLike[str],
    method: str | Sequence[str] | None = None,
    steps: int = 80,
    max_harm: float = 0.01,
    text: Data = None,
    task: str | None = None,
    data: Data = None,
    column: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | None = None,
    hops: int | None = None,
    distances: str | Sequence[float] | None = None,
    trials: int | None = None,
    system: str | os.PathLike[str] | None = None,
    template: str | os.PathLike[str] | None = None,
    item_template: str | os.PathLike[str] | None = None,
    chat_template: bool = True,
    template_options: str | dict[str, Any] | None = None,
    scorer: str | Callable[..., float] | None = None,
    max_new_tokens: int | None = None,
    base_url: str | None = None,
    api_key_env: str = "OPENAI_API_KEY",
    concurrency: int = 4,
    timeout: float = 120.0,
    retries: int = 4,
    extra_body: str | dict[str, Any] | None = None,
    dry_run: bool = False,
    same_function: bool = False,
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
    """Try corrections of position bias, choose one or none, and prove it on trials used for nothing else.

    Args:
        model: Any model that `retrieve` takes. It is left as it was.
        out: The folder for the result, each correction that is tried, and the corrected checkpoint.
        method: Any of `gains`, `lora`, `rope` and `bias`, which change a local model. Or else `prompt`, for all changes
            to the prompt that apply, or some of those by name. The default is `lora`, but `prompt` for a server, a
            function, and the tasks `choice` and `judge`.
        steps: Of fitting `gains` and `lora`.
        max_harm: The largest relative rise of the loss on ordinary text that a change to the model may cause.
        text: That ordinary text. By default, built-in English text.
        task: With this or `data`, corrections are fitted, chosen and proved on separate trials of your task. Without
            them a model is fitted and chosen on built-in tasks, and proved on `kv`.
        trials: Of the proof. The default is 24, or 100 for changes to the prompt, which are chosen on as many again.
        dry_run: For changes to the prompt, only count the requests and tokens that they can take.

    The other arguments are those of `retrieve`.
    """
    arguments = {**locals(), "task": task or "kv"}
    options, asked = options_from(TaskOptions, arguments), options_from(ModelOptions, arguments)
    asked.check(options)
    methods = _methods(method, asked, options)
    by_prompt = methods[0] in PROMPT_METHODS
    count = check_count(
        "--trials", (_PROMPT_TRIALS if by_prompt else _TRIALS) if trials is None else trials, ENOUGH_UNITS
    )
    fitting = {
        "own_task": task is not None or data is not None,
        "steps": check_count("--steps", steps),
        "max_harm": check_number("--max-harm", max_harm, least=0),
        "text": describe(text),
    }
    settings = {**options.settings(), "methods": methods, **({"trials": count} if by_prompt else fitting)}
    if out is None:
        raise InputError("fix needs an --out folder for what it finds.")
    if len(settings["lengths"]) > 1:
        raise InputError("fix takes one --length. To see others, run retrieve on its result.")
    if dry_run and not by_prompt:
        raise InputError("--dry-run counts the requests of --method prompt. A fit says its time when it starts.")
    check_folder(folder := Path(out).expanduser(), model)
    with started("fix", settings, out=out, overwrite=overwrite, quiet=quiet, read_only=dry_run) as run:
        spec, material = options.begun(run)
        grader = grader_of(run, spec, scorer)
        run.require({"scorer": run.settings["scorer"]})
        if not by_prompt:
            from posbias.fixing.weights import fix_weights

            local = asked.local(run)
            layout = Layout(spec, positions, local.ruler, spec.depth_in_tokens)
            limits: dict[str, Any] = {"text": text, "trials": count, "max_new_tokens": max_new_tokens}
            return finish(run, fix_weights(run, layout, material, local, grader, folder, **limits))
        stages = _stages(run, spec, material, asked.answerer(run), grader, options, asked)
        plan = stages.plan(max_new_tokens)
        if dry_run:
            run.measured = Measured([])
            return finish(run, {"dry_run": True, "plan": plan})
        return finish(run, {**stages(folder), "noun": spec.noun})


def _methods(given: str | Sequence[str] | None, asked: ModelOptions, options: TaskOptions) -> list[str]:
    """Either all change the model, or all change the prompt."""
    has_weights, own = asked.is_local and not options.spec.picks, FOR_OPTIONS if options.spec.picks else FOR_DOCUMENTS
    wanted = ["lora" if has_weights else "prompt"] if given is None else listed(given)
    names = [check_choice("--method", name, (*_WEIGHT_METHODS, "prompt", *own)) for name in wanted]
    methods = list(dict.fromkeys(one for name in names for one in (own if name == "prompt" else [name])))
    if not methods:
        raise InputError("fix needs a --method.")
    if weights := [name for name in methods if name in _WEIGHT_METHODS]:
        if not has_weights:
            why = f"is not fitted on --task {options.task}" if asked.is_local else "needs the model's weights"
            raise InputError(f"The method {weights[0]} {why}. Pass --method prompt.")
        if weights != methods:
            raise InputError("One fix changes either the model or the prompt. Run it once for each --method.")
    return methods


def _stages(
    run: Run,
    task: Task,
    material: Material,
    answerer: Answerer,
    grader: Grader,
    options: TaskOptions,
    asked: ModelOptions,
) -> Stages:
    if task.picks and grader.scorer:
        raise InputError("These corrections work on the option that a reply picks. Leave out --scorer.")
    layout = Layout(task, options.positions, answerer.ruler, task.depth_in_tokens, asked.is_pipeline)
    trials, methods = trials_of(task, material, run.settings["trials"]), run.settings["methods"]
    changes: Changes
    if task.picks:
        count = len(next(iter(trials["test"].values())).ranking)
        options.check_slots(run, count)
        changes = OptionChanges(layout, methods, task.labels(count), may_give_probabilities=not asked.is_function)
    else:
        changes = DocumentChanges(run, layout, answerer, methods)
        changes.rank({number: trial for part in trials.values() for number, trial in part.items()})
    return Stages(run, changes, trials, answerer, grader)
