"""From trials to prompts, in which the relevant item moves and all else stays."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from posbias.corpus.cells import whole_characters
from posbias.corpus.files import Warn, read_small
from posbias.errors import InputError
from posbias.retrieval.context import Context
from posbias.retrieval.counting import Ruler
from posbias.retrieval.tasks.base import Task, Trial
from posbias.storage.rows import Row

TOKEN_FIELDS = ("token_start", "token_stop", "token_count")


def read_template(given: str | os.PathLike[str], warn: Warn) -> str:
    """A template given as text or as a file."""
    text = read_small(Path(given), warn, 1_000_000).rstrip("\n") if os.path.isfile(given) else str(given)  # noqa: PTH113
    if (found := re.findall(r"\{(context|question)\}", text)).count("context") != 1 or "question" not in found:
        raise InputError("--template must be a text, or a file that exists, with {context} once and with {question}.")
    return whole_characters(text)


@dataclass(frozen=True)
class Layout:
    task: Task
    template: str
    positions: int
    ruler: Ruler
    by_tokens: bool = False
    """Whether the slots are evenly spaced in tokens, and not in items."""

    def prompts(self, number: int, trial: Trial, items: int | None, lengths: Sequence[int]) -> Iterator[Row]:
        """A trial at each length and slot, in that order."""
        context, relevant = Context(self.task, self.template, trial, self.ruler), len(trial.relevant)
        sizes: Sequence[int | None] = lengths or (None,)
        for length in sizes:
            wanted = max((items or trial.own_items or self.task.items or 0) - relevant, 0)
            others = context.take(wanted) if length is None else context.fill(length)
            if length is None and others < wanted:
                raise InputError(
                    f"Trial {number + 1} has only {others + relevant} items to use. Lower --items, or add data."
                )
            if others + 1 < self.positions:
                raise InputError(
                    f"{self.positions} positions need {self.positions - 1 + relevant} items, and trial {number + 1} "
                    f"has {others + relevant}. Lower --positions, or raise --items or --length."
                )
            for slot, place in enumerate(self._places(context.tokens_before[: others + 1])):
                yield {**prompt_row(number, context, others, place), "length": length, "slot": slot}

    def _places(self, tokens_before: Sequence[int]) -> list[int]:
        """How many distractors come before the relevant item in each slot."""
        others, last = len(tokens_before) - 1, self.positions - 1
        if not self.by_tokens:
            return [round(slot * others / last) for slot in range(self.positions)]
        places = [0]
        for slot in range(1, last):
            target = tokens_before[0] + (tokens_before[-1] - tokens_before[0]) * slot / last
            after = max(bisect_left(tokens_before, target), 1)
            nearest = after - (target - tokens_before[after - 1] < tokens_before[after] - target)
            places.append(min(max(nearest, places[-1] + 1), others - (last - slot)))
        return [*places, others]


def prompt_row(number: int, context: Context, others: int, place: int) -> Row:
    """The row of a prompt with `place` of its `others` before the relevant items. `span` is those, in characters."""
    trial, (text, span) = context.trial, context.text(others, place)
    return {
        "document": number,
        "place": place,
        "items": others + len(trial.relevant),
        **({"relevant": len(trial.relevant)} if len(trial.relevant) > 1 else {}),
        "question": trial.question,
        "answers": trial.answers,
        "prompt": text,
        "span": span,
        **dict(zip(TOKEN_FIELDS, context.tokens(others, place), strict=True)),
    }
