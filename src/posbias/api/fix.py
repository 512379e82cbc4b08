"""`posbias.fix`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from posbias.corpus.sources import Data, describe
from posbias.corrections.prompt import PROMPT_METHODS
from posbias.engine.finish import finish
from posbias.errors import InputError
from posbias.fixing.methods import methods_to_try
from posbias.fixing.prompting.plan import stages_of
from posbias.results.result import Result
from posbias.retrieval.asking import ModelOptions, options_from
from posbias.retrieval.grading import grader_of
from posbias.retrieval.layout import Layout
from posbias.retrieval.options import TaskOptions
from posbias.runs.run import started
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.storage.rows import Measured
from posbias.values import check_count, check_number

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
    api_key_env: str | None = None,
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
    """Try corrections of position bias, choose one or none, and prove it on trials that are used for nothing else.

    The other arguments are those of `retrieve`.

    Args:
        model: Any model that `retrieve` takes. It is left as it was.
        out: The folder for the result, for each correction that is tried, and for the corrected checkpoint.
        method: One or more of `gains`, `lora`, `rope` and `bias`, which change a local model. Or else `prompt`, which
            tries all changes to the prompt that apply, or some of those by name. The default is `lora`, but it is
            `prompt` for a server, for a function, and for the tasks `choice` and `judge`.
        steps: How many steps `gains` and `lora` are fitted for.
        max_harm: By what share a change to the model may raise the loss on ordinary text.
        text: That ordinary text, in any form that `profile` takes as `data`. The default is built-in English text.
        task: With this or `data`, corrections are fitted, chosen and proved on separate trials of your task. Without
            them, a model is fitted and chosen on built-in look-ups, and proved on `kv`.
        trials: How many questions the proof asks. The default is 24. For changes to the prompt it is 100, and as many
            again are used for choosing.
        dry_run: For changes to the prompt, only count the requests and tokens that they can take.
    """
    arguments = {**locals(), "task": task or "kv"}
    options, asked = options_from(TaskOptions, arguments), options_from(ModelOptions, arguments)
    asked.check(options)
    methods = methods_to_try(method, asked, options)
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
    inputs = [*asked.inputs, *options.inputs, text]
    with started("fix", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, read_only=dry_run) as run:
        spec, material = options.begun(run)
        grader, max_new_tokens = grader_of(run, spec, scorer), asked.reply_limit(max_new_tokens)
        if not by_prompt:
            from posbias.fixing.weights import fix_weights

            local = asked.local(run)
            layout = Layout(spec, positions, local.ruler, spec.depth_in_tokens)
            limits: dict[str, Any] = {"text": text, "trials": count, "max_new_tokens": max_new_tokens}
            return finish(run, fix_weights(run, layout, material, local, grader, **limits))
        stages = stages_of(run, spec, material, asked.answerer(run), grader, options, asked)
        plan = stages.plan(max_new_tokens)
        if dry_run:
            run.measured = Measured([])
            return finish(run, {"dry_run": True, "plan": plan})
        return finish(run, {**stages(), "noun": spec.noun})
