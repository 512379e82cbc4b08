"""`posbias.fix`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from posbias.accuracy.asking import inputs_of, set_up
from posbias.accuracy.authoring.helper import Helper
from posbias.accuracy.authoring.helpers import Helpers
from posbias.accuracy.budget import Budget
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import ReaderOptions
from posbias.accuracy.tasks import looked_into, task_of
from posbias.accuracy.tasks.base import TaskOptions
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError
from posbias.fixing.options import FixOptions, methods_to_try, of_weights, starts_from_ranking
from posbias.fixing.procedure import Procedure
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.looks import FIRST_LOOK
from posbias.values import check_count, check_number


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
    tools: Data = None,
    column: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    labels: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | None = None,
    hops: int | None = None,
    distances: str | Sequence[float] | None = None,
    distractors: str = "random",
    writer: Any = None,
    writer_url: str | None = None,
    writer_key_env: str | None = None,
    trials: int | None = None,
    system: str | os.PathLike[str] | None = None,
    template: str | os.PathLike[str] | None = None,
    item_template: str | os.PathLike[str] | None = None,
    chat_template: bool = True,
    template_options: str | dict[str, Any] | None = None,
    scorer: str | Callable[..., float] | None = None,
    grader: Any = None,
    grader_url: str | None = None,
    grader_key_env: str | None = None,
    parser: str | Callable[[str], Any] | None = None,
    max_new_tokens: int | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    concurrency: int | None = None,
    timeout: float = 120.0,
    retries: int = 4,
    extra_body: str | dict[str, Any] | None = None,
    token_budget: int | str | None = None,
    price: str | Sequence[float] | None = None,
    max_cost: float | None = None,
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
    """Win back the answers that a model loses, and prove the gain.

    This tries corrections of the model and of the prompt. It ranks them on some trials, and tests the best on others,
    which are used for nothing else. It delivers one that is shown to help, or to be as good and clearly cheaper.

    The other arguments are those of `retrieve`.

    Args:
        out: The folder for the result, for each correction that is tried, and for the corrected checkpoint.
        method: What to try. `prompt` stands for all changes of the prompt that apply. The default is `lora`, but it is
            `prompt` for a server, for a function, and for the tasks `choice`, `judge`, `tools` and `chat`.
        steps: How many steps `gains` and `lora` are fitted for.
        max_harm: By what share a change to the model may raise the loss on ordinary text.
        text: That ordinary text, as a file or a folder. The default is the documents of `qa`, or else built-in English
            text. In Python it can have any form that `profile` takes as `data`.
        task: What the model is asked. With this or `data`, corrections are fitted, chosen and proved on separate trials
            of your task. With `data` alone, it is `qa` for questions or documents. Without both, a model is fitted
            and chosen on built-in look-ups, and proved on `kv`.
        length: How many tokens to fill, such as `"8k"`, in place of `items`.
        trials: Exactly how many questions the proof asks. The choice asks at most as many. More extend a finished fix.
            Without it, their number doubles from 24 until the proof is clear, the rows run out or the budget is spent.
        dry_run: Only count the requests and tokens that it can take, and estimate the time and the memory of a fit.

    Examples:
        posbias fix --out results/fix
        posbias fix MODEL --task qa --data questions.jsonl --out results/qa-fix
        posbias fix MODEL --data docs/ --out results/docs-fix
    """
    options = TaskOptions(
        task=task or "kv",
        data=data,
        tools=tools,
        column=column,
        columns=columns,
        labels=labels,
        encoding=encoding,
        positions=positions,
        items=items,
        length=length,
        hops=hops,
        distances=distances,
        distractors=distractors,
        template=template,
        item_template=item_template,
        parser=parser,
        seed=seed,
    )
    reading = ReaderOptions(
        model=model,
        system=system,
        chat_template=chat_template,
        template_options=template_options,
        max_new_tokens=max_new_tokens,
        base_url=base_url,
        api_key_env=api_key_env,
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        extra_body=extra_body,
        same_function=same_function,
        tokenizer=tokenizer,
        batch_size=batch_size,
        dtype=dtype,
        device=device,
        device_map=device_map,
        revision=revision,
        trust_remote_code=trust_remote_code,
        budget=Budget.of(token_budget, price, max_cost),
        has_set_trials=trials is not None,
    )
    options = looked_into(options, has_task=task is not None)
    chosen, kind = task_of(options), reader_type(reading, options)
    helpers = Helpers(
        Helper("writer", writer, writer_url, writer_key_env), Helper("grader", grader, grader_url, grader_key_env)
    )
    methods = methods_to_try(method, chosen, kind)
    helpers.check(options, chosen, scorer, at_every_slot=not starts_from_ranking(methods))
    fixing = FixOptions(
        task=options.task,
        methods=methods,
        trials=None if trials is None else check_count("--trials", trials, ENOUGH_UNITS),
        steps=check_count("--steps", steps),
        max_harm=check_number("--max-harm", max_harm, least=0),
        text=text,
        is_own_task=task is not None or data is not None,
        seed=seed,
    )
    settings = {**chosen.settings(options), "methods": methods}
    if of_weights(methods):
        settings.update(
            own_task=fixing.is_own_task,
            steps=fixing.steps,
            max_harm=fixing.max_harm,
            text=None if text is None else describe(text),
        )
    if out is None:
        raise InputError("fix needs an --out folder for what it finds.")
    if len(chosen.lengths) > 1:
        raise InputError("fix takes one --length. To see others, run retrieve on its result.")
    if callable(scorer) and "options" in chosen.correctable:
        raise InputError("These corrections work on the option that a reply picks. Leave out --scorer.")
    inputs = [*inputs_of(options, reading, kind), text, *helpers.paths]
    with started("fix", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, is_dry=dry_run) as run:
        if fixing.trials:
            run.require_no_less(trials=fixing.trials)
        chosen, source, scoring = set_up(run, chosen, options, scorer, helpers.grader.name)
        reader = kind(run, reading, chosen)
        wanted = max(fixing.lessons, 4 * (fixing.trials or FIRST_LOOK))
        source, scoring = helpers.prepare(run, options, reader, source, scoring, wanted)
        return run.finish(Procedure(run, fixing, chosen, source, reader, scoring)())
