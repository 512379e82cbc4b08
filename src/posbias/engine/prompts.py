"""From `--data` and a tokenizer to the prompts of a run."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

from posbias.corpus.documents import Documents, Tokenised
from posbias.corpus.files import RECORD_LIMIT, check_encoding
from posbias.corpus.sources import BUILT_IN, Data, describe
from posbias.corpus.windows import Encoder, packed, whole, windows
from posbias.errors import InputError
from posbias.families.config import context_length, text_config
from posbias.models.source import ModelSource
from posbias.runs.run import Run
from posbias.storage.rows import Row, fingerprint
from posbias.values import check_count, check_length

CHARACTERS_A_TOKEN = 32  # far more than any real text averages


def encoder_of(tokenizer: Any) -> Encoder:
    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False, truncation=False, verbose=False)["input_ids"])

    # Of the special tokens that an empty text gets, those that also lead a real one are the start.
    start = list(tokenizer("")["input_ids"])
    if start:
        start = [
            token
            for token, _ in takewhile(
                lambda pair: pair[0] == pair[1], zip(start, tokenizer("a")["input_ids"], strict=False)
            )
        ]
    end = tokenizer.eos_token_id
    return Encoder(encode, start, encode("\n\n") if end is None else [end])


def data_settings(
    data: Data, column: str | None, encoding: str | None, length: int | str, pack: bool, seed: int
) -> dict[str, Any]:
    """The checked settings of a command that cuts text into prompts."""
    return {
        "data": describe(data),
        "column": column,
        "encoding": check_encoding(encoding),
        "length": check_length("--length", length),
        "pack": bool(pack),
        "seed": check_count("--seed", seed, least=0),
    }


def read_prompts(run: Run, source: ModelSource, data: Data, count: int, *, extra: int = 0, spare: int = 0) -> list[Row]:
    """The `count` prompts that a run measures, checked against any rows that it resumes.

    If `spare` is more than `count`, the list goes on to that many where the data allows.
    """
    prompts = cut_prompts(run, source, data, max(check_count("--prompts", count), spare), extra=extra)
    if len(prompts) < count:
        packing = not (run.settings["pack"] or run.settings.get("whole_prompts"))
        remedy = f"For more, add data{' or pass --pack' * packing}."
        run.warn(f"The data gives only {len(prompts):,} of the {count:,} prompts asked for. {remedy}")
    adopt(run, prompts[:count])
    return prompts


def cut_prompts(run: Run, source: ModelSource, data: Data, count: int, *, extra: int = 0) -> list[Row]:
    """Up to `count` prompts under the run's `data_settings`, each with `extra` tokens after its length."""
    length, column, pack = (run.settings[name] for name in ("length", "column", "pack"))
    whole_prompts, target_column = run.settings.get("whole_prompts"), run.settings.get("target_column")
    if not whole_prompts:
        source.check_length(length)
    tokenizer, limit = source.tokenizer, context_length(source.config) or RECORD_LIMIT
    if data is None:
        run.tell(f"No --data given: using {BUILT_IN}.")
    chat = partial(tokenizer.apply_chat_template, tokenize=False, add_generation_prompt=False)

    def render_chat(messages: list[dict[str, Any]]) -> str:
        return str(chat(messages, add_generation_prompt=messages[-1]["role"] == "user"))

    def documents_of_text() -> Documents:
        return Documents(
            data,
            run.warn,
            column=column,
            target_column=target_column,
            encoding=run.settings["encoding"],
            tell=run.tell,
            render_chat=render_chat if getattr(tokenizer, "chat_template", None) else None,
            most_text=CHARACTERS_A_TOKEN * (limit if whole_prompts else length * count + 1024),
        )

    def read() -> tuple[list[Row], int]:
        documents = data if isinstance(data, Tokenised) else documents_of_text()
        cut = whole if whole_prompts else packed if pack else windows
        found: Iterator[Row] = cut(documents, encoder_of(tokenizer), limit if whole_prompts else length + extra)
        return list(islice(found, count)), documents.skipped

    prompts, skipped = run.team.first(read)
    if not prompts:
        raise InputError(f"There is no text in {run.settings['data']}. Check --data and --column.")
    if skipped:
        run.warn(f"Skipped {skipped:,} empty row{'s' * (skipped > 1)}.")
    check_vocabulary(source, max(max(p["tokens"].max(), p.get("target", 0)) for p in prompts))
    return prompts


def check_vocabulary(source: ModelSource, largest_id: int) -> None:
    vocabulary = text_config(source.config).get("vocab_size")
    if vocabulary and largest_id >= vocabulary:
        raise InputError(
            f"The tokenizer gives ids beyond the model's vocabulary of {vocabulary:,}. Use the model's own tokenizer."
        )


def adopt(run: Run, prompts: Sequence[Row]) -> None:
    run.expect(prompts)
    run.settings.update(prompts=len(prompts), fingerprint=fingerprint(prompts))


def check_whole_prompts(run: Run, prompts: Sequence[Row], skip_first: int) -> None:
    shortest = min(len(prompt["tokens"]) for prompt in prompts)
    if skip_first > shortest - 2:
        raise InputError(f"The shortest prompt has {shortest} tokens. Lower --skip-first.")
    if longer := sum(prompt.get("target_tokens", 1) > 1 for prompt in prompts):
        run.warn(f"{longer:,} answers have several tokens. The first token of each is explained.")
