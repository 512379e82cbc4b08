"""`posbias.retrieve`."""

import os
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from posbias.api.finish import finish
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError, check_choice, check_count, check_counts, check_number, function_name
from posbias.render.pages.retrieve import plan_sentence
from posbias.results.result import Result
from posbias.results.retrieve import summarise
from posbias.retrieval.counting import token_counter
from posbias.retrieval.outcomes import from_function, scored, to_retry
from posbias.retrieval.scoring import Scorer
from posbias.retrieval.server import Server, public_url, read_extra_body
from posbias.retrieval.tasks import TASKS, Layout, read_template, trials_of
from posbias.runs.run import Run, started
from posbias.storage.rows import Measured, Row

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MOST_ITEMS, _MOST_TOKENS = 1_000_000, 10_000_000


def retrieve(
    model: Any = None,
    *,
    task: str = "kv",
    data: Data = None,
    column: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | Sequence[int] | None = None,
    trials: int = 24,
    template: str | os.PathLike[str] | None = None,
    scorer: Scorer | None = None,
    max_new_tokens: int | None = None,
    influence_trials: int = 4,
    base_url: str | None = None,
    api_key_env: str = "OPENAI_API_KEY",
    concurrency: int = 4,
    timeout: float = 120.0,
    retries: int = 4,
    extra_body: str | dict[str, Any] | None = None,
    dry_run: bool = False,
    tokenizer: Any = None,
    batch_size: int | str = "auto",
    dtype: Any = "auto",
    device: Any = "auto",
    device_map: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Move the one relevant item through the prompt, and measure how often the model still finds it.

    Args:
        model: A local model as for `profile`, a name on the server at `base_url`, or a function from prompt to reply.
        task: `kv`, `needle` or `qa`.
        data: The rows of `kv` or `qa`, or the filler text of `needle`.
        positions: How many evenly spaced slots the item takes.
        items: How many items each prompt has. Or else `length`: one or more numbers of tokens to fill.
        template: A text or a file with `{context}` and `{question}`.
        scorer: A function from a reply and the list of accepted answers to true, false or a score from 0 to 1.
        max_new_tokens: By default 32 more than the longest answer for a local model, and 256 more on a server.
        influence_trials: For a local model, how many trials also get a gradient profile.
        extra_body: Further fields of each request. A null removes a field, such as `temperature`.
        dry_run: Only count the requests and tokens. Nothing is sent or saved.
    """
    spec = TASKS[check_choice("--task", task, TASKS)]
    lengths = check_counts("--length", spec.length if length is None and items is None else length, 2, _MOST_TOKENS)
    if lengths and items is not None:
        raise InputError("--items and --length both set the size of a prompt. Choose one.")
    if base_url is not None and not isinstance(model, str):
        raise InputError("--base-url needs the name that the server knows the model by. Give it as MODEL.")
    if base_url is None and extra_body:
        raise InputError("--extra-body is for a server. Pass --base-url too.")
    settings = {
        "task": task,
        "data": None if data is None else describe(data),
        "positions": check_count("--positions", positions, least=2),
        "items": None if items is None else check_count("--items", items, 2, _MOST_ITEMS),
        "lengths": lengths,
        "scorer": function_name(scorer),
        "seed": check_count("--seed", seed, least=0),
    }
    influence = check_count("--influence-trials", influence_trials, least=0) * positions * max(len(lengths), 1)
    remote = base_url is not None or (callable(model) and not hasattr(model, "named_modules"))
    with started("retrieve", settings, out=None if dry_run else out, overwrite=overwrite, quiet=quiet) as run:
        run.require({"template": spec.template if template is None else read_template(template, run.warn)})
        if remote:
            local, count = None, token_counter(tokenizer)
            run.require({"model": model if base_url else function_name(model), "tokens_estimated": tokenizer is None})
        else:
            from posbias.api.retrieve_local import LocalModel

            machine = {"dtype": dtype, "device": device, "device_map": device_map, "batch_size": batch_size}
            local = LocalModel(
                run, DEFAULT_MODEL if model is None else model, tokenizer, revision, trust_remote_code, **machine
            )
            local.check_length(max(lengths, default=0))
            count = local.count_tokens
        prompts = _prompts(run, Layout(spec, run.settings["template"], positions, count), data, column, trials)
        if max_new_tokens is None:
            longest = max(count(prompt["answers"][0]) - count("") for prompt in prompts[: positions * 8])
            max_new_tokens = run.choose("max_new_tokens", lambda: longest + (256 if remote else 32))
        run.require({"max_new_tokens": check_count("--max-new-tokens", max_new_tokens)})
        prompts = [local.tokenised(p, max_new_tokens) if local else _counted(p, count) for p in prompts]
        answering, size = (from_function(model), 1) if remote and base_url is None else (None, 1)
        if base_url is not None:
            body = read_extra_body(extra_body)
            run.require({"base_url": public_url(base_url), "extra_body": body})
            limits: dict[str, Any] = {
                "concurrency": check_count("--concurrency", concurrency, most=1024),
                "timeout": check_number("--timeout", timeout, least=0.001),
                "retries": check_count("--retries", retries, least=0),
            }
            answering = Server(
                base_url, model, api_key_env=api_key_env, max_new_tokens=max_new_tokens, extra_body=body, **limits
            )
            size = 4 * concurrency
        run.expect(prompts)
        run.measured = Measured(to_retry(run.measured.rows)) if run.measured.rows else run.measured
        plan = _plan(run, prompts)
        if dry_run:
            return finish(run, {"dry_run": True, "plan": plan, "positions": [], "accuracy": []})
        if answering:
            run.measure(
                prompts, scored(answering, scorer or spec.scorer), gives="outcome", batch_size=size, label="Asking"
            )
        elif local:
            run.settings["influence_trials"] = influence_trials
            local.answer(prompts, scorer or spec.scorer, max_new_tokens, influence, positions)
        return finish(run, summarise(run.measured.rows, run.settings))


def _prompts(run: Run, layout: Layout, data: Data, column: str | None, trials: int) -> list[Row]:
    settings, wanted = run.settings, check_count("--trials", trials)

    def build() -> list[Row]:
        found = islice(trials_of(settings["task"], data, column, settings["seed"], run.warn), wanted)
        return [
            p for n, trial in enumerate(found) for p in layout.prompts(n, trial, settings["items"], settings["lengths"])
        ]

    if not (prompts := run.team.first(build)):
        raise InputError(f"There are no rows in {settings['data']}. Check --data.")
    settings["trials"] = prompts[-1]["document"] + 1
    if settings["trials"] < wanted:
        run.warn(f"The data gives only {settings['trials']:,} of the {wanted:,} trials asked for.")
    return prompts


def _counted(prompt: Row, count: Callable[[str], int]) -> Row:
    first, last = (count(prompt["prompt"][:at].rstrip(" ")) for at in prompt["span"])
    return {**prompt, "token_start": first, "token_stop": max(last, first + 1), "token_count": count(prompt["prompt"])}


def _plan(run: Run, prompts: Sequence[Row]) -> dict[str, Any]:
    rows = run.measured.rows
    left = [prompt for index, prompt in enumerate(prompts) if index >= len(rows) or "outcome" not in rows[index]]
    plan = {
        "requests": len(left),
        "prompt_tokens": sum(prompt["token_count"] for prompt in left),
        "most_new_tokens": len(left) * run.settings["max_new_tokens"],
        "estimated": run.settings.get("tokens_estimated", False),
    }
    run.tell(plan_sentence(plan))
    return plan
