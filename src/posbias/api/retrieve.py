"""`posbias.retrieve`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from posbias.api.finish import finish
from posbias.corpus.files import check_encoding
from posbias.corpus.sources import Data, describe
from posbias.errors import (
    InputError,
    PosbiasError,
    check_choice,
    check_count,
    check_counts,
    check_number,
    check_object,
    function_name,
)
from posbias.render.pages.retrieve import plan_sentence
from posbias.results.result import Result
from posbias.results.retrieve import summarise
from posbias.retrieval.answerers import REPLY_FIELDS, Answerer
from posbias.retrieval.answerers.address import Address
from posbias.retrieval.answerers.client import Client
from posbias.retrieval.answerers.function import Function
from posbias.retrieval.answerers.server import Server
from posbias.retrieval.budget import reply_budget
from posbias.retrieval.layout import TOKEN_FIELDS, Layout, read_template
from posbias.retrieval.outcomes import scored, to_ask_again
from posbias.retrieval.scoring import RULES, Scorer, rules
from posbias.retrieval.tasks import TASKS
from posbias.retrieval.tasks.base import Material, Task
from posbias.retrieval.words import holds_answer
from posbias.runs.run import Run, started
from posbias.storage.rows import Measured, Row

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MOST_ITEMS, _MOST_TOKENS = 1_000_000, 10_000_000
_PROMPT_RULES = 2
_MENDED = (
    "If the data is the same, an earlier posbias misread it or chose the wrong documents, so that run cannot be "
    "extended. It still opens."
)


def retrieve(
    model: Any = None,
    *,
    task: str = "kv",
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | Sequence[int] | None = None,
    trials: int = 24,
    template: str | os.PathLike[str] | None = None,
    chat_template: bool = True,
    template_options: str | dict[str, Any] | None = None,
    scorer: str | Scorer | None = None,
    max_new_tokens: int | None = None,
    influence_trials: int = 4,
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
    correction: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Move the relevant item through the prompt, and measure how often the model still finds it.

    Args:
        model: A local model as for `profile`, a name on the server at `base_url`, or a function from prompt to reply.
        task: `kv`, `needle` or `qa`.
        data: The rows of `kv` or `qa`, or the filler text of `needle`.
        positions: How many evenly spaced slots the item takes.
        items: How many items each prompt has. Or else `length`: one or more numbers of tokens to fill.
        template: A text or a file with `{context}` and `{question}`.
        chat_template: False sends the bare prompt: without a local model's template, or to a server's `/completions`.
        template_options: Variables of the chat template, such as `{"enable_thinking": False}`.
        scorer: `words`, `study` or `exact`; or a function from a reply and the list of accepted answers to true, false
            or a score from 0 to 1. The default is the scorer of the run in `out`, or else `words`. Saved replies are
            scored again, not asked again.
        max_new_tokens: By default 32 more than the longest answer, 256 more on a chat server, and 2,048 more for a
            local model that thinks. Raising it asks again only where a reply ran into the limit.
        influence_trials: For a local model, how many trials also get the gradient profile of their answer.
        extra_body: Further fields of each request. A null removes a field, such as `temperature`.
        dry_run: Only count the requests and tokens that are left. Nothing is sent or saved.
        correction: A saved correction, or its folder, to ask a local model with.
        same_function: Keep the replies saved in `out`, although the function `model` has changed since.
    """
    settings = task_settings(task, data, positions, items, length, seed)
    spec = TASKS[task]
    body, options = check_object("--extra-body", extra_body), check_object("--template-options", template_options)
    is_function = callable(model) and not hasattr(model, "named_modules")
    if base_url is not None and not isinstance(model, str):
        raise InputError("--base-url needs the name that the server knows the model by. Give it as MODEL.")
    if base_url is None and body:
        raise InputError("--extra-body is for a server. Pass --base-url too, or --template-options for a local model.")
    if correction is not None and (is_function or base_url is not None):
        raise InputError("--correction changes a local model. Leave it out, and serve the exported checkpoint.")
    if is_function and options:
        raise InputError("A function has no chat template. Leave out template_options.")
    check_count("--influence-trials", influence_trials, least=0)
    with started("retrieve", settings, out=out, overwrite=overwrite, quiet=quiet, read_only=dry_run) as run:
        run.require({"template": spec.template if template is None else read_template(template, run.warn)})
        judge, is_rescoring = _scorer(run, spec, scorer)
        answerer: Answerer
        if base_url is not None:
            address = Address(base_url, api_key_env)
            limits = check_number("--timeout", timeout, least=0.001), check_count("--retries", retries, least=0)
            client = Client(address, chat_template and not address.names_completions, *limits)
            body = {**({"chat_template_kwargs": options} if options else {}), **body}
            concurrency = check_count("--concurrency", concurrency, most=1024)
            answerer = Server(run, client, model, tokenizer, extra_body=body, concurrency=concurrency)
        elif is_function:
            answerer = Function(run, model, tokenizer, same=same_function)
        else:
            from posbias.engine.measuring import Machine, correction_from
            from posbias.models.source import ModelSource
            from posbias.retrieval.answerers.local import Local

            answerer = Local(
                run,
                ModelSource(DEFAULT_MODEL if model is None else model, tokenizer, revision, trust_remote_code),
                Machine(dtype, device, device_map, batch_size),
                correction=correction_from(correction),
                chat_template=chat_template,
                template_options=options,
                influence_trials=influence_trials,
            )
        run.settings["prompt_rules"] = run.earlier.get("prompt_rules", _PROMPT_RULES)
        first_rules = run.settings["prompt_rules"] == 1
        material = Material(data, seed, run.warn, run.tell, column, check_encoding(encoding), first_rules)
        prompts = _prompts(run, spec, material, answerer, check_count("--trials", trials))
        budget = reply_budget(run, answerer, prompts, max_new_tokens)
        _forget(
            run, faults=not is_rescoring, limits=not is_function and budget > run.earlier.get("max_new_tokens", budget)
        )
        plan = _plan(run, prompts)
        if dry_run:
            run.measured = Measured([])
            return finish(run, {"dry_run": True, "plan": plan, "positions": [], "accuracy": []})
        answerer.answer(prompts, budget)
        _score(run, judge, spec)
        return finish(run, summarise(run.measured.rows, run.settings, depth_in_tokens=spec.depth_in_tokens))


def task_settings(task: str, data: Data, positions: int, items: int | None, length: Any, seed: int) -> dict[str, Any]:
    """The checked settings that make a task's prompts."""
    spec = TASKS[check_choice("--task", task, TASKS)]
    lengths = check_counts("--length", spec.length if length is None and items is None else length, 2, _MOST_TOKENS)
    if lengths and items is not None:
        raise InputError("--items and --length both set the size of a prompt. Choose one.")
    return {
        "task": task,
        "data": None if data is None else describe(data),
        "positions": check_count("--positions", positions, least=2),
        "items": None if items is None else check_count("--items", items, 2, _MOST_ITEMS),
        "lengths": lengths,
        "seed": check_count("--seed", seed, least=0),
    }


def _scorer(run: Run, task: Task, given: str | Scorer | None) -> tuple[Scorer, bool]:
    """The scorer, and whether it replaces another in a saved run."""
    saved = run.earlier.get("scorer", "words")
    if given is None and run.earlier.get("scorer_is_function"):
        raise InputError(
            f"The run in the output folder was scored by the function {saved}. Pass it as scorer= again, "
            f"or score the saved replies by a rule with --scorer {'|'.join(RULES)}."
        )
    name = (
        function_name(given) if callable(given) else check_choice("--scorer", saved if given is None else given, RULES)
    )
    run.settings.update(scorer=name, scorer_is_function=callable(given))
    return given if callable(given) else rules(task.study)[str(name)], bool(run.earlier) and name != saved


def _prompts(run: Run, task: Task, material: Material, answerer: Answerer, wanted: int) -> list[Row]:
    settings = run.settings
    by_tokens = task.depth_in_tokens and not material.first_rules
    layout = Layout(task, settings["template"], settings["positions"], answerer.ruler, by_tokens)

    def build() -> list[Row]:
        with closing(task.trials(material)) as trials:
            return [
                answerer.prepared(prompt)
                for number, trial in enumerate(islice(trials, wanted))
                for prompt in layout.prompts(number, trial, settings["items"], settings["lengths"])
            ]

    if not (prompts := run.team.first(build)):
        raise InputError(f"There are no rows in {settings['data']}. Check --data.")
    settings["trials"] = prompts[-1]["document"] + 1
    if settings["trials"] < wanted:
        run.warn(f"The data gives only {settings['trials']:,} of the {wanted:,} trials asked for.")
    asked = {prompt["document"]: prompt for prompt in prompts}.values()
    if given_away := sum(holds_answer(prompt["question"], prompt["answers"]) for prompt in asked):
        run.warn(
            f"In {given_away:,} of {len(asked):,} trials the question itself holds an answer, so a reply that only "
            "repeats the question counts as right."
        )
    run.expect(prompts, apart_from=TOKEN_FIELDS, why=_MENDED if material.first_rules else "")
    return prompts


def _forget(run: Run, *, faults: bool, limits: bool) -> None:
    """Mark the replies that are worth asking for again as not yet made."""
    rows = run.measured.rows
    if again := to_ask_again(rows, faults=faults, limits=limits):
        kept = [{k: v for k, v in row.items() if row["index"] not in again or k not in REPLY_FIELDS} for row in rows]
        run.measured = Measured(kept)


def _plan(run: Run, prompts: Sequence[Row]) -> dict[str, Any]:
    left = [prompts[index] for index in run.missing(prompts, "reply")]
    plan = {
        "requests": len(left),
        "prompt_tokens": sum(prompt["token_count"] for prompt in left),
        "most_new_tokens": len(left) * run.settings["max_new_tokens"],
        "estimated": run.settings.get("tokens_estimated", False),
    }
    run.tell(plan_sentence(plan))
    return plan


def _score(run: Run, scorer: Scorer, task: Task) -> None:
    try:
        rows = scored(run.measured.rows, scorer, rules(task.study), opened=run.settings.get("opens_reasoning", False))
    except Exception as error:
        if not run.persistent and run.team.rank == 0:  # the replies may have cost hours or money
            with suppress(OSError, PosbiasError):
                run.folder = Path(tempfile.mkdtemp(prefix="posbias-"))
                run.save(even_unchanged=True)
        if run.folder:
            error.add_note(f"The replies are saved. Call again with a mended scorer and out={str(run.folder)!r}.")
        raise
    run.measured = Measured(rows)
