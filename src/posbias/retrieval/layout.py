"""From trials to prompts, in which the relevant item moves and all else stays."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from posbias.errors import InputError
from posbias.retrieval.context import Context, arranged
from posbias.retrieval.counting import Ruler
from posbias.retrieval.tasks.base import Task, Trial
from posbias.storage.rows import Row

TOKEN_FIELDS = ("token_start", "token_stop", "token_count")


@dataclass(frozen=True)
class Layout:
    task: Task
    positions: int
    ruler: Ruler
    by_tokens: bool = False
    """Whether the slots are evenly spaced in tokens, and not in items."""
    with_documents: bool = False
    """Whether a prompt also has its `documents` in their order, for a function that builds its own text."""

    def prompts(self, number: int, trial: Trial, items: int | None, lengths: Sequence[int]) -> Iterator[Row]:
        """A trial at each length, distance and slot, in that order."""
        if self.task.picks:
            yield from self._rotations(number, trial)
            return
        context = Context(self.task, trial, self.ruler)
        sizes: Sequence[int | None] = lengths or (None,)
        for length in sizes:
            yield from self.sweep(number, context, self.distractors_in(context, number, items, length), length)

    def sweep(self, number: int, context: Context, others: int, length: int | None) -> Iterator[Row]:
        """A trial with so many distractors, at each distance and slot."""
        relevant = len(context.trial.relevant)
        for distance in self.task.distances or (0,):
            between = round(distance * others)
            if others - between + 1 < self.positions:
                more = f", with {between} of them between the facts" * bool(between)
                raise InputError(
                    f"{self.positions} positions need {self.positions - 1 + relevant + between} items{more}, and trial "
                    f"{number + 1} has {others + relevant}. Lower --positions, or raise --items or --length."
                )
            for slot, place in enumerate(self._places(context.tokens_before[: others - between + 1])):
                row = {**prompt_row(number, context, others, place, between), "length": length, "slot": slot}
                row.update({"distance": distance, "between": between} if self.task.distances else {})
                yield {**row, "documents": context.items(others, place, between)[0]} if self.with_documents else row

    def distractors_in(self, context: Context, number: int, items: int | None, length: int | None) -> int:
        if length is not None:
            return context.fill(length)
        relevant = len(context.trial.relevant)
        wanted = max((items or context.trial.own_items or self.task.items or 0) - relevant, 0)
        if (others := context.take(wanted)) < wanted:
            raise InputError(
                f"Trial {number + 1} has only {others + relevant} items to use. Lower --items, or add data."
            )
        return others

    def in_order(self, number: int, trial: Trial, items: Sequence[str], place: int, lead: str = "") -> Row:
        """The prompt with just these items. Its `span` is that of the one at `place`. `lead` goes before them all."""
        text, span = arranged(self.task, trial.question, items, [place], lead)
        start = self.ruler.before + self.ruler.count(text[: span[0]].rstrip(" "))
        tokens = start, start + max(self.ruler.count(text[slice(*span)]), 1), self.ruler.count_prompt(text)
        row = _row(number, trial, len(items), place, (text, span), tokens)
        return {**row, "documents": list(items)} if self.with_documents else row

    def _rotations(self, number: int, trial: Trial) -> Iterator[Row]:
        """The right option takes each slot. Without a label, the first option does."""
        count = len(trial.ranking)
        labels = self.task.labels(count)
        for slot in range(count):
            order = [((trial.right or 0) + place - slot) % count for place in range(count)]
            options = [trial.ranking[index] for index in order]
            yield {
                **self.in_order(number, trial, options, slot),
                "answers": [] if trial.right is None else [labels[slot]],
                "length": None,
                "slot": slot,
                "labels": labels,
                "order": order,
                "options": options if self.task.picks == "label or text" else [],
            }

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


def prompt_row(number: int, context: Context, others: int, place: int, between: int = 0) -> Row:
    """The row of a prompt with `place` of its `others` before the relevant items, and some `between` those."""
    trial, relevant = context.trial, len(context.trial.relevant)
    start, stop, count = context.tokens(others, place)
    tokens = start, context.tokens(others, place + between)[1] if between else stop, count
    row = _row(number, trial, others + relevant, place, context.text(others, place, between), tokens)
    return {**row, "relevant": relevant} if relevant > 1 else row


def _row(number: int, trial: Trial, items: int, place: int, text: tuple[str, list[int]], tokens: Sequence[int]) -> Row:
    """`span` is the relevant items, in characters."""
    return {
        "document": number,
        "digest": trial.digest,
        "place": place,
        "items": items,
        "question": trial.question,
        "answers": trial.answers,
        "prompt": text[0],
        "span": text[1],
        **dict(zip(TOKEN_FIELDS, tokens, strict=True)),
    }
