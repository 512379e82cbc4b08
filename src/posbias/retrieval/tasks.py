"""From trials to prompts, in which the relevant item moves and all else stays."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from posbias.corpus.files import Warn, read_small
from posbias.corpus.sources import Data
from posbias.errors import InputError
from posbias.retrieval import trials
from posbias.retrieval.scoring import Scorer, contains_value, first_line_mentions
from posbias.retrieval.trials import Trial
from posbias.storage.rows import Row

_PLACEHOLDER = re.compile(r"\{(context|question)\}")


@dataclass(frozen=True)
class Task:
    template: str
    join: Callable[[Sequence[str]], str]
    scorer: Scorer
    items: int | None
    length: int | None


TASKS = {
    "kv": Task(
        "Here is a table of keys and values.\n\n{context}\n\n"
        'What is the value for key "{question}"? Answer in one sentence.',
        lambda items: "{" + ",\n ".join(items) + "}",
        contains_value,
        items=24,
        length=None,
    ),
    "needle": Task(
        "Read the text, then answer the question.\n\n{context}\n\nQuestion: {question}\nAnswer:",
        " ".join,
        contains_value,
        items=None,
        length=512,
    ),
    "qa": Task(
        "Answer the question in a few words, from the documents below. Most of them do not help.\n\n{context}\n\n"
        "Question: {question}\nAnswer:",
        lambda items: "\n".join(f"Document {number}. {item}" for number, item in enumerate(items, 1)),
        first_line_mentions,
        items=10,
        length=None,
    ),
}


def trials_of(task: str, data: Data, column: str | None, seed: int, warn: Warn) -> Iterator[Trial]:
    if task == "needle":
        return trials.needles(data, column, seed, warn)
    if task == "kv":
        return trials.made_up_pairs(seed) if data is None else trials.pairs_from(data, warn)
    if data is None:
        raise InputError("--task qa needs --data: rows with a question, its answers and its documents.")
    return trials.questions_from(data, seed, warn)


def read_template(given: str | os.PathLike[str], warn: Warn) -> str:
    """A template given as text or as a file."""
    text = read_small(Path(given), warn, 1_000_000).rstrip("\n") if os.path.isfile(given) else str(given)  # noqa: PTH113
    if (found := _PLACEHOLDER.findall(text)).count("context") != 1 or "question" not in found:
        raise InputError("--template must be a text, or a file that exists, with {context} once and with {question}.")
    return text


@dataclass(frozen=True)
class Layout:
    task: Task
    template: str
    positions: int
    count_tokens: Callable[[str], int]
    """Of the final prompt that a text becomes."""

    def text(self, question: str, items: Sequence[str]) -> str:
        values = {"context": self.task.join(items), "question": question}
        return _PLACEHOLDER.sub(lambda match: values[match[1]], self.template)

    def prompts(self, number: int, trial: Trial, items: int | None, lengths: Sequence[int]) -> Iterator[Row]:
        """A trial at each length and slot, in that order."""
        held: list[str] = []

        def first(count: int) -> list[str]:
            held.extend(islice(trial.distractors, max(count - len(held), 0)))
            return held[:count]

        sizes: Sequence[int | None] = lengths or (None,)
        for length in sizes:
            wanted = (items or trial.own_items or self.task.items or 0) - 1
            others = first(wanted) if length is None else self._filling(trial, first, length)
            if length is None and len(others) < wanted:
                raise InputError(
                    f"Trial {number + 1} has only {len(others) + 1} items to use. Lower --items, or add data."
                )
            if len(others) + 1 < self.positions:
                raise InputError(
                    f"{self.positions} positions need as many items, and trial {number + 1} has {len(others) + 1}. "
                    "Lower --positions, or raise --items or --length."
                )
            for slot in range(self.positions):
                place = round(slot * len(others) / (self.positions - 1))
                yield {**self.prompt(number, trial, others, place), "length": length, "slot": slot}

    def prompt(self, number: int, trial: Trial, others: Sequence[str], place: int) -> Row:
        """The row of a prompt with the relevant item at `place`. `span` is where that is, in characters."""
        before, after = others[:place], others[place:]
        start = self.text(trial.question, [*before, "\0item", *after]).index("\0item")
        return {
            "document": number,
            "place": place,
            "items": len(others) + 1,
            "question": trial.question,
            "answers": trial.answers,
            "prompt": self.text(trial.question, [*before, trial.item, *after]),
            "span": [start, start + len(trial.item)],
        }

    def _filling(self, trial: Trial, first: Callable[[int], list[str]], length: int) -> list[str]:
        """As many distractors as fit within `length` tokens."""

        def tokens(count: int) -> int:
            # Tokens can merge across the borders of items, so either end may be the longer.
            orders = [trial.item, *first(count)], [*first(count), trial.item]
            return max(self.count_tokens(self.text(trial.question, order)) for order in orders)

        most = 1
        while tokens(most) <= length:
            if len(first(most)) < most:
                raise InputError(
                    f"The data fills only {tokens(most):,} of {length:,} tokens. Lower --length, or add data."
                )
            most *= 2
        return first(max(bisect_right(range(most), length, key=tokens) - 1, 0))
