"""`posbias.retrieve`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from posbias.accuracy.asking import inputs_of, set_up
from posbias.accuracy.authoring.helper import Helper
from posbias.accuracy.authoring.helpers import Helpers
from posbias.accuracy.budget import Budget
from posbias.accuracy.gates import Gate
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import ReaderOptions
from posbias.accuracy.retrieve.next_step import fix_command
from posbias.accuracy.retrieve.prompts import Questionnaire
from posbias.accuracy.retrieve.summary import dry_summary, summarise
from posbias.accuracy.retrieve.survey import Survey
from posbias.accuracy.tasks import looked_into, task_of
from posbias.accuracy.tasks.base import TaskOptions
from posbias.corpus.sources import Data
from posbias.errors import GateError
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.stats.looks import FIRST_LOOK
from posbias.values import check_count

_WRITTEN = 8 * FIRST_LOOK
"""Without a number of trials, so many questions are written from documents, or get a reference from a log."""


def retrieve(
    model: Any = None,
    *,
    task: str = "kv",
    data: Data = None,
    tools: Data = None,
    column: str | None = None,
    columns: str | Mapping[str, str] | None = None,
    labels: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    positions: int = 5,
    items: int | None = None,
    length: int | str | Sequence[int | str] | None = None,
    hops: int | None = None,
    distances: str | Sequence[float] | None = None,
    distractors: str = "random",
    writer: Any = None,
    writer_url: str | None = None,
    writer_key_env: str | None = None,
    trials: int | None = None,
    baselines: bool = True,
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
    influence_trials: int = 4,
    fail_under: float | None = None,
    fail_gap: float | None = None,
    fail_changed: float | None = None,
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
    correction: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Find where in the prompt a model misses facts.

    Each trial asks one question several times. The item that holds the answer moves through the prompt from one slot to
    the next, among the same other items. The report gives the accuracy in each slot.

    The other arguments are those of `profile`.

    Args:
        model: A name on the Hugging Face Hub or on the server, or a folder. The default is SmolLM2-135M-Instruct. It
            can also be `module:function`, which takes a prompt, or else a question and the list of documents in their
            order, and may be `async`. In Python it can be such a function itself, or a loaded model.
        task: What the model is asked.
        data: The task's rows, or the filler of `needle` or `chat`. For `qa` it can be documents alone, from which
            questions are then written, or a log without answers, on which agreement is measured.
        tools: Your list of tools, in OpenAI's or MCP's form, for requests in `data` that bring none of their own.
        columns: Which column plays which role, as in `"question=query,documents=hits"`. In Python it can be a mapping.
        labels: What the data's labels mean in `choice` and `judge`, in the order of the options, as in `"0,1,2"`. For a
            judge, any after the second mean a tie.
        positions: How many slots the item takes, evenly spaced from first to last.
        items: How many items each prompt has. The default is the row's own number, or else 10 for `qa`, 20 for `tools`
            and `chat`, and 24 for `kv` and `chain`.
        length: How many tokens to fill, such as `"8k"`, in place of `items`. Several lengths give a heat map.
        hops: How many facts a `chain` has. The default is 2.
        distances: The shares of the other facts that come between the first fact of a `chain` and its last. The default
            is none, a third and two thirds.
        distractors: How `qa` draws the passages that a row lacks from other rows: `random`, or `similar` to the
            question by BM25, as a retriever's would be.
        writer: The model that writes questions from documents, as a name or a folder. The default is the model itself.
            In Python it can be a function from a prompt to a reply.
        writer_url: The address of an OpenAI-compatible server that has the `writer`. It is sent the documents.
        writer_key_env: The name of the environment variable that holds that server's key.
        trials: Exactly how many questions to ask, each at every slot. Without it, their number doubles from 24 until
            the verdict is clear, the rows run out or the budget is spent.
        baselines: Whether to ask each question also with its item alone, and with no item.
        system: A system message, as a text or a file.
        template: The wording of the prompt, as a text or a file with `{context}` and `{question}`.
        item_template: The wording of each item, with `{number}`, `{letter}`, `{title}`, `{text}` or other fields.
        chat_template: Whether to wrap the prompt in the model's chat template. Without it, a server is asked at
            `/completions`, as a base model needs.
        template_options: Variables of the chat template, such as `'{"enable_thinking": false}'`.
        scorer: When a reply is right. `words` needs it to state the answer as whole words, `exact` needs the answer
            alone, and `study` accepts it even inside a word. In `tools`, `call` needs the right tool and arguments, and
            `name` only the tool. The default is that of a saved run, or else the first of these. Saved
            replies are scored again, and not asked again. In Python it can be a function from a reply and the list of
            accepted answers to true, false or a score from 0 to 1, which also gets the data's `row` and the `slot` if
            it has arguments of those names.
        grader: A model that says whether a reply gives the answer, in place of a `scorer`. It is a name or a folder.
            Its verdicts are saved and counted in the cost. In Python it can be a function from a prompt to a reply.
        grader_url: The address of an OpenAI-compatible server that has the `grader`. It is sent the questions, their
            answers and the replies.
        grader_key_env: The name of the environment variable that holds that server's key.
        parser: Your own rule for the verdict of a reply in `choice` and `judge`. It is a regular expression, whose last
            match has a letter, `tie` or two scores in its groups. Saved replies are read again, and not asked again. In
            Python it can be a function from a reply to a letter, `"tie"`, an index from 0 or None.
        max_new_tokens: A fixed limit on the tokens of a reply. Raising it asks again only where a reply ran into it.
            Without it, a reply that runs out of room before its answer is asked again with more, up to 32,768.
        influence_trials: On a local model, also measure each token's influence on the answer in this many trials.
        fail_under: Fail, once the result is saved, if the worst slot's accuracy is below this share, such as 0.8. The
            exit code is then 3. In Python it raises `GateError`.
        fail_gap: Fail in the same way if the best and the worst slot are further apart than this.
        fail_changed: Fail in the same way if a larger share of the verdicts changes with the order, in `choice` and
            `judge`. It needs no labels.
        base_url: The address of an OpenAI-compatible server.
        api_key_env: The name of the environment variable that holds its key. Without it, only OpenAI's own address
            gets a key, from `OPENAI_API_KEY`.
        concurrency: How many requests to send at a time. The default is 4, but 1 for a function that is not `async`.
        timeout: How many seconds to wait for a whole reply.
        retries: How often to repeat a request that fails.
        extra_body: Further fields to send with each request. A null removes a field, such as `temperature`.
        token_budget: Stop before prompts and replies take more tokens than this, such as `"10M"`. Without `trials` or
            `max_cost`, the default is 3 million for a server and 6 million otherwise.
        price: What a million tokens of prompts and of replies cost, such as `"2.5,10"`, in any currency.
        max_cost: Stop before the run costs more than this at that price. A higher one resumes it.
        dry_run: Only count the requests and tokens that are left. Nothing is sent or saved.
        same_function: In Python, this keeps the replies that are saved in `out` although the function `model` has
            changed since, unless a gate finds them to differ.
        dtype: The number type: `float32`, `bfloat16`, `float16` or `float64`. `auto` is the checkpoint's own on a GPU,
            and on a CPU float32 where that fits.

    Examples:
        posbias retrieve --out results/kv
        posbias retrieve MODEL --base-url URL --task qa --data questions.jsonl
    """
    options = TaskOptions(
        task=task,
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
        correction=correction,
    )
    options = looked_into(options)
    chosen, kind = task_of(options), reader_type(reading, options)
    helpers = Helpers(
        Helper("writer", writer, writer_url, writer_key_env), Helper("grader", grader, grader_url, grader_key_env)
    )
    helpers.check(options, chosen, scorer, at_every_slot=True)
    wanted = None if trials is None else check_count("--trials", trials)
    explained = check_count("--influence-trials", influence_trials, least=0)
    gate = Gate.of(fail_under, fail_gap, fail_changed, has_picks="options" in chosen.correctable)
    settings = chosen.settings(options)
    inputs = [*inputs_of(options, reading, kind), *helpers.paths]
    with started("retrieve", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=inputs, is_dry=dry_run) as run:
        chosen, source, scoring = set_up(run, chosen, options, scorer, helpers.grader.name)
        reader = kind(run, reading, chosen)
        source, scoring = helpers.prepare(run, options, reader, source, scoring, wanted or _WRITTEN)
        sheet = Questionnaire(run, chosen, source, reader, wanted, baselines=baselines)
        gate.check([trial.cells[0] for trial in sheet.outlines])
        survey = Survey(run, reader, sheet, scoring, seed, gate)
        plan = survey.announce()
        if dry_run:
            return run.finish(dry_summary(plan))
        survey.check_reader()
        if reader.has_weights:
            from posbias.accuracy.retrieve.influence import ask_and_explain

            look = ask_and_explain(survey, explained if chosen.has_influence else 0)
        else:
            with reader.opened():
                look = survey()
        summary = summarise(run.rows, chosen, seed, look.level, is_limit_fixed=survey.asker.decoding.is_fixed)
        summary["stopped"], summary["usage"] = look.stopped, reader.meter.usage()
        summary["fix_command"] = fix_command(options, chosen.lengths, reader, scorer, helpers)
        result = run.finish(summary)
    least, skipped = wanted or FIRST_LOOK, sheet.skipped_share
    if gate.is_on and (misses := gate.misses(result.rows, wanted=least, skipped_share=skipped)):
        raise GateError(" ".join(misses), result)
    return result
