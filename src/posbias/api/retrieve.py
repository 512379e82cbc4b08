"""`posbias.retrieve`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from posbias.corpus.sources import Data
from posbias.engine.finish import finish
from posbias.errors import GateError, InputError
from posbias.results.gates import retrieval_misses
from posbias.results.result import Result
from posbias.results.retrieve import summarise
from posbias.retrieval.asking import ModelOptions, options_from
from posbias.retrieval.budget import announce, reply_budget
from posbias.retrieval.grading import grader_of, is_rescoring
from posbias.retrieval.layout import TOKEN_FIELDS, Layout
from posbias.retrieval.next_step import fix_command
from posbias.retrieval.options import TaskOptions
from posbias.retrieval.outcomes import forget, score
from posbias.retrieval.prompts import prompts_of
from posbias.runs.run import started
from posbias.storage.rows import Measured
from posbias.values import check_count, check_number


def retrieve(
    model: Any = None,
    *,
    task: str = "kv",
    data: Data = None,
    column: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | Sequence[int | str] | None = None,
    hops: int | None = None,
    distances: str | Sequence[float] | None = None,
    trials: int = 24,
    system: str | os.PathLike[str] | None = None,
    template: str | os.PathLike[str] | None = None,
    item_template: str | os.PathLike[str] | None = None,
    chat_template: bool = True,
    template_options: str | dict[str, Any] | None = None,
    scorer: str | Callable[..., float] | None = None,
    max_new_tokens: int | None = None,
    influence_trials: int = 4,
    fail_under: float | None = None,
    fail_gap: float | None = None,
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
    correction: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Move the item that holds the answer through the prompt, and measure how often the model still finds it.

    The other arguments are those of `profile`.

    Args:
        model: A local model as for `profile`, a name on the server at `base_url`, or a function that returns a reply.
            The function takes a prompt, or else a question and the list of documents in their order. The default is
            SmolLM2-135M-Instruct.
        task: `kv`, `needle`, `qa`, `chain`, `choice` or `judge`.
        data: The task's rows, or the filler text of `needle`.
        columns: Which column plays which role, such as `{"question": "query", "documents": "hits"}`.
        positions: How many slots the item takes, evenly spaced from first to last.
        items: How many items each prompt has.
        length: In place of `items`, how many tokens to fill. Several lengths give a heat map.
        hops: How many facts a `chain` has. The default is 2.
        distances: The shares of the other facts that come between the first fact of a `chain` and its last.
        trials: How many questions to ask. Each is asked at every slot.
        system: A system message, as a text or a file.
        template: The wording of the prompt, as a text or a file with `{context}` and `{question}`.
        item_template: The wording of each item, with `{number}`, `{letter}`, `{title}`, `{text}` or other fields.
        chat_template: Whether to wrap the prompt in the model's chat template. Without it, a server is asked at
            `/completions`.
        template_options: Variables of the chat template, such as `{"enable_thinking": False}`.
        scorer: `words`, `study` or `exact`, or a function from a reply and the list of accepted answers to true, false
            or a score from 0 to 1. The function also gets the data's `row` and the `slot`, if it has arguments of those
            names. The default is the scorer of the run in `out`, or else `words`. Saved replies are scored again, and
            not asked again.
        max_new_tokens: A fixed limit on the tokens of a reply. Raising it asks again only where a reply ran into it.
            Without it, a reply that runs out of room before its answer is asked again with more, up to 32,768.
        influence_trials: On a local model, also measure each token's influence on the answer in this many trials.
        fail_under: Raise `GateError`, once the result is saved, if the worst slot's accuracy is below this.
        fail_gap: Do the same if the best and the worst slot are further apart than this.
        base_url: The address of an OpenAI-compatible server.
        api_key_env: The name of the environment variable that holds its key. Without it, only OpenAI's own address
            gets a key, from `OPENAI_API_KEY`.
        concurrency: How many requests to send at a time.
        timeout: How many seconds to wait for a whole reply.
        retries: How often to repeat a request that fails.
        extra_body: Further fields to send with each request. None removes a field, such as `temperature`.
        dry_run: Only count the requests and tokens that are left. Nothing is sent or saved.
        same_function: Keep the replies that are saved in `out`, although the function `model` has changed since.
            A gate still checks them.
        dtype: `auto` is float32 here, where that fits.
    """
    arguments = dict(locals())
    options = options_from(TaskOptions, arguments)
    asked = options_from(ModelOptions, {**arguments, **({"influence_trials": 0} if options.spec.picks else {})})
    asked.check(options)
    bounds = {"--fail-under": fail_under, "--fail-gap": fail_gap}
    under, gap = (None if bound is None else check_number(name, bound, 0, 1) for name, bound in bounds.items())
    inputs = [*asked.inputs, *options.inputs]
    with started(
        "retrieve", options.settings(), out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, read_only=dry_run
    ) as run:
        spec, material = options.begun(run)
        grader, answerer = grader_of(run, spec, scorer), asked.answerer(run)
        layout = Layout(spec, positions, answerer.ruler, spec.depth_in_tokens, asked.is_pipeline)
        prompts = prompts_of(run, layout, material, answerer, grader, check_count("--trials", trials))
        options.check_slots(run, prompts[-1]["slot"] + 1)
        run.expect(prompts, apart_from=TOKEN_FIELDS)
        is_gate = (under, gap) != (None, None)
        if is_gate and not any(prompt["answers"] for prompt in prompts):
            raise InputError("--fail-under and --fail-gap bound the accuracy, and the rows have no labels. Add some.")
        budget = reply_budget(run, answerer, prompts, asked.reply_limit(max_new_tokens))
        only_scores = is_rescoring(run) and not is_gate
        forget(run, faults=not only_scores)
        left = run.missing(prompts, "reply")
        plan = announce(run, [prompts[index] for index in left])
        if dry_run:
            run.measured = Measured([])
            return finish(run, {"dry_run": True, "plan": plan, "positions": [], "accuracy": []})
        if left or not only_scores:
            answerer.recheck(run.measured.rows, is_gate=is_gate)
        answerer.answer(prompts, budget)
        score(run, grader)
        findings = summarise(run.measured.rows, run.settings, depth_in_tokens=spec.depth_in_tokens)
        command = fix_command(arguments, retrieve.__kwdefaults__ or {}, run.settings)
        result = finish(run, {**findings, "noun": spec.noun, "fix_command": command})
    if is_gate and (misses := retrieval_misses(result.rows, run.settings, under, gap)):
        raise GateError(" ".join(misses), result)
    return result
