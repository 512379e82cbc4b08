"""From `--data` and a tokenizer to the prompts of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from posbias.corpus.documents import Documents, Tokenised
from posbias.corpus.files import RECORD_LIMIT, check_encoding
from posbias.corpus.sources import BUILT_IN, Data, describe
from posbias.corpus.windows import CHARACTERS_A_TOKEN, encoder_of, packed, whole, windows
from posbias.errors import InputError, counted
from posbias.models.families.config import context_length
from posbias.models.loading.source import ModelSource
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.values import check_count, check_length


@dataclass(frozen=True)
class TextOptions:
    """These options cut a text into prompts."""

    data: Data
    column: str | None
    encoding: str | None
    length: int
    pack: bool
    seed: int
    whole_prompts: bool = False
    target_column: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        names = ("column", "encoding", "length", "pack", "seed")
        return {"data": describe(self.data), **{name: getattr(self, name) for name in names}}


def text_options(
    data: Data, column: str | None, encoding: str | None, length: int | str, pack: bool, seed: int
) -> TextOptions:
    tokens, seed = check_length("--length", length), check_count("--seed", seed, least=0)
    return TextOptions(data, column, check_encoding(encoding), tokens, bool(pack), seed)


def read_prompts(
    run: Run, source: ModelSource, text: TextOptions, count: int, *, extra: int = 0, spare: int = 0
) -> list[Row]:
    """The `count` prompts that a run measures, checked against any rows that it resumes.

    If `spare` is more than `count`, the list goes on to that many where the data allows.
    """
    prompts = cut_prompts(run, source, text, max(check_count("--prompts", count), spare), extra=extra)
    if len(prompts) < count:
        remedy = "For more, add data." if text.pack or text.whole_prompts else "For more, add data or pass --pack."
        run.warn(f"The data gives only {len(prompts):,} of the {count:,} prompts asked for. {remedy}")
    adopt(run, prompts[:count])
    return prompts


def cut_prompts(run: Run, source: ModelSource, text: TextOptions, count: int, *, extra: int = 0) -> list[Row]:
    """Up to `count` prompts, each with `extra` tokens after its length."""
    data, length, whole_prompts = text.data, text.length, text.whole_prompts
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
            column=text.column,
            target_column=text.target_column,
            encoding=text.encoding,
            tell=run.tell,
            render_chat=render_chat if getattr(tokenizer, "chat_template", None) else None,
            most_text=CHARACTERS_A_TOKEN * (limit if whole_prompts else length * count + 1024),
        )

    def read() -> tuple[list[Row], int]:
        documents = data if isinstance(data, Tokenised) else documents_of_text()
        cut = whole if whole_prompts else packed if text.pack else windows
        found: Iterator[Row] = cut(documents, encoder_of(tokenizer), limit if whole_prompts else length + extra)
        return list(islice(found, count)), documents.skipped

    prompts, skipped = run.team.first(read)
    if not prompts:
        raise InputError(f"There is no text in {describe(data)}. Check --data and --column.")
    if skipped:
        run.warn(f"Skipped {counted(skipped, 'empty row')}.")
    source.check_vocabulary(max(max(p["tokens"].max(), p.get("target", 0)) for p in prompts))
    return prompts


def adopt(run: Run, prompts: Sequence[Row]) -> None:
    run.expect(prompts)
    run.note(prompts=len(prompts), fingerprint=fingerprint(prompts))


def check_whole_prompts(run: Run, prompts: Sequence[Row], skip_first: int) -> None:
    shortest = min(len(prompt["tokens"]) for prompt in prompts)
    if skip_first > shortest - 2:
        raise InputError(f"The shortest prompt has {shortest} tokens. Lower --skip-first.")
    if longer := sum(prompt.get("target_tokens", 1) > 1 for prompt in prompts):
        run.warn(f"{longer:,} answers have several tokens. The first token of each is explained.")
