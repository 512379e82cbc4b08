"""From documents to prompts of token ids. Nothing is padded or repeated."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, TypeAlias

import numpy as np

from posbias.corpus.documents import Document
from posbias.errors import InputError

Prompt: TypeAlias = dict[str, Any]
"""`document` and `tokens`; if packed, also the `boundaries` where documents begin; perhaps a `target`."""

CHARACTERS_A_TOKEN = 32  # far more than any real text averages
# Cutting a text can change the tokens just before the cut, so the last ones of a prefix are not used.
_UNSETTLED = 64


@dataclass(frozen=True)
class Encoder:
    """As much of a tokenizer as prompts need."""

    encode: Callable[[str], list[int]]
    """Text to ids, with no special tokens added."""
    start: Sequence[int] = ()
    """What the tokenizer puts before every text."""
    separator: Sequence[int] = ()
    """What goes between packed documents."""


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


class _Tokens:
    """A document's tokens, encoded only as far as they are asked for."""

    def __init__(self, document: Document, encoder: Encoder) -> None:
        self._text, self._encode = document.text, encoder.encode
        self._own_start = list(encoder.start) if document.chat or document.tokens else []
        self._ids = np.array(self._without_start(list(document.tokens or ())), dtype=np.int64)
        self._characters = 0

    def _without_start(self, ids: list[int]) -> list[int]:
        return ids[len(self._own_start) :] if ids[: len(self._own_start)] == self._own_start else ids

    def take(self, start: int, stop: int) -> list[int]:
        while len(self._ids) < stop and self._characters < len(self._text):
            self._characters = max(2 * self._characters, 5 * (stop + _UNSETTLED))
            ids = self._without_start(self._encode(self._text[: self._characters]))
            whole = self._characters >= len(self._text)
            self._ids = np.array(ids if whole else ids[:-_UNSETTLED], dtype=np.int64)
        return self._ids[start:stop].tolist()  # type: ignore[no-any-return]


def _prompt(document: int, tokens: Iterable[int], **more: Any) -> Prompt:
    return {"document": document, "tokens": np.array(list(tokens), dtype=np.int64), **more}


def windows(documents: Iterable[Document], encoder: Encoder, length: int) -> Iterator[Prompt]:
    """The first window of each document that is long enough, then their second windows, and so on."""
    body = _body(encoder, length)
    long_enough: list[tuple[int, _Tokens]] = []
    longest = None
    for number, document in enumerate(documents):
        tokens = _Tokens(document, encoder)
        window = tokens.take(0, body)
        longest = max(longest or 0, len(window) + len(encoder.start))
        if len(window) == body:
            long_enough.append((number, tokens))
            yield _prompt(number, [*encoder.start, *window])
    if longest is not None and not long_enough:
        raise InputError(
            f"No document has {length:,} tokens; the longest has {longest:,}. Lower --length, or pass --pack "
            "to join short documents."
        )
    start = body
    while long_enough:
        candidates, long_enough = long_enough, []
        for number, tokens in candidates:
            if len(window := tokens.take(start, start + body)) == body:
                long_enough.append((number, tokens))
                yield _prompt(number, [*encoder.start, *window])
        start += body


def packed(documents: Iterable[Document], encoder: Encoder, length: int) -> Iterator[Prompt]:
    """Windows of all documents in a row. Each counts as part of the document that fills most of it."""
    body = _body(encoder, length)
    held: list[tuple[int, int]] = []  # token and document
    total = 0
    for number, document in enumerate(documents):
        tokens = _Tokens(document, encoder)
        for start in count(0, body):
            part = tokens.take(start, start + body)
            ended = len(part) < body
            held += [(token, number) for token in (*part, *(encoder.separator if ended else ()))]
            total += len(part)
            while len(held) >= body:
                ids, owners = zip(*held[:body], strict=True)
                del held[:body]
                boundaries = np.flatnonzero(np.diff(owners)) + 1 + len(encoder.start)
                owner = Counter(owners).most_common(1)[0][0]
                yield _prompt(owner, [*encoder.start, *ids], boundaries=boundaries)
            if ended:
                break
    if held and len(held) >= total:
        raise InputError(f"All documents together have {total:,} tokens, under {length:,}. Lower --length.")


def whole(documents: Iterable[Document], encoder: Encoder, limit: int) -> Iterator[Prompt]:
    """Each document uncut, with the first token of its answer as `target` if it has one."""
    for number, document in enumerate(documents):
        start = () if document.chat else encoder.start
        tokens = [*start, *_Tokens(document._replace(chat=False), encoder).take(0, limit + 1)]
        if len(tokens) > limit:
            raise InputError(
                f"{document.where}: the prompt is longer than the model's context of {limit:,} tokens. "
                "Shorten it, or leave out --whole-prompts to cut it."
            )
        if len(tokens) < 2:
            raise InputError(f"{document.where}: a prompt needs at least 2 tokens. Remove that row.")
        if document.target is None:
            yield _prompt(number, tokens)
        else:
            answer = answer_tokens(document, document.target, encoder)
            yield _prompt(number, tokens, target=answer[0], target_tokens=len(answer))


def answer_tokens(document: Document, target: str, encoder: Encoder) -> list[int]:
    """The answer's tokens as they would follow the prompt."""
    joined = document.chat or document.text[-1].isspace() or target[0].isspace() or ord(target[0]) >= 0x2E80
    target = target if joined else " " + target  # Chinese and Japanese, from U+2E80, put no spaces
    before, after = encoder.encode(document.text), encoder.encode(document.text + target)
    answer = after[len(before) :] if after[: len(before)] == before else []
    if not (answer := answer or encoder.encode(target)):
        raise InputError(f"{document.where}: the answer has no tokens. Mend that row.")
    return answer


def _body(encoder: Encoder, length: int) -> int:
    if length <= len(encoder.start):
        raise InputError(f"The tokenizer's start tokens fill all {length} positions. Raise --length.")
    return length - len(encoder.start)
