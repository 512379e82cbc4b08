"""The text of one trial and its size in tokens, for any number of distractors and any place of the relevant items.

Tokens merge only across nearby characters. So each distractor is tokenised once, after the end of the one before it,
and the sum is then corrected by one count of the whole prompt.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice

from posbias.accuracy.counting import Ruler
from posbias.accuracy.tasks.dialogue import fields_of
from posbias.accuracy.tasks.trials import Trial
from posbias.accuracy.tasks.wording import Wording
from posbias.errors import InputError
from posbias.schema import Row

BORDER, _EDGE = 5, 32
"""Characters kept of what comes before a piece, and of each end of a text that stands in for a long one."""


TOKEN_FIELDS = ("token_start", "token_stop", "token_count")


def prompt_row(
    number: int, trial: Trial, items: Sequence[str], place: int, text: tuple[str, list[int]], tokens: Sequence[int]
) -> Row:
    """`documents` are for whatever changes the prompt or builds its own. They are not saved."""
    return {
        "document": number,
        "digest": trial.digest,
        "place": place,
        "items": len(items),
        "documents": items,
        "question": trial.question,
        "answers": trial.answers,
        "prompt": text[0],
        **fields_of(text[0]),
        "span": text[1],
        "length": None,
        **dict(zip(TOKEN_FIELDS, tokens, strict=True)),
        **trial.marks,
    }


def outline(prompt: Row) -> Row:
    """Give as much of a prompt as a plan needs."""
    return {name: prompt[name] for name in ("token_count", "answers", "labels", "options") if name in prompt}


class Context:
    def __init__(self, wording: Wording, trial: Trial, ruler: Ruler) -> None:
        self.trial, self.wording, self._ruler = trial, wording, ruler
        self._head, self._tail = wording.frame(trial.question)
        self._distractors = trial.others()
        self._others: list[str] = []
        self._whole: dict[int, int] = {}
        self._borders: dict[str, int] = {}
        self._relevant_tokens = ruler.count(wording.joined(trial.relevant).removeprefix(wording.lead(1)))
        self.tokens_before = [ruler.before + ruler.count(self._head)]
        """Entry k: the tokens up to the end of the first k distractors."""

    def take(self, wanted: int) -> int:
        """How many of `wanted` distractors there are."""
        for item in islice(self._distractors, max(wanted - len(self._others), 0)):
            count = len(self._others)
            self.tokens_before.append(
                self.tokens_before[-1] + self._added(count, self.wording.joined([item], count + 1))
            )
            self._others.append(item)
        return min(wanted, len(self._others))

    def distractors(self, wanted: int) -> list[str]:
        return self._others[: self.take(wanted)]

    def fill(self, length: int) -> int:
        """`most_within`, unless the distractors run out first."""
        fitting = self.most_within(length)
        if self.take(fitting + 1) == fitting and self._size(fitting) <= length:
            raise InputError(
                f"The data fills only {self._size(fitting):,} of {length:,} tokens. Lower --length, or add data."
            )
        return fitting

    def most_within(self, length: int) -> int:
        """How many distractors fit within `length` tokens, with the relevant items at either end."""
        fitting, too_many, last = 0, None, 0
        while True:
            guess = self._most(length - (self._size(last) - self._estimate(last)))
            last = max(fitting, guess if too_many is None else min(guess, too_many - 1))
            if last == fitting:
                return fitting
            if self._size(last) + max(self._shift(last, 0), 0) <= length:
                fitting = last
            else:
                too_many = last

    def prompt(self, number: int, others: int, place: int, between: int = 0) -> Row:
        """Give the prompt with `place` of its `others` before the relevant items, and some `between` those."""
        items, places = self._items(others, place, between)
        start, stop, count = self._tokens(others, place)
        tokens = start, self._tokens(others, place + between)[1] if between else stop, count
        row = prompt_row(
            number, self.trial, items, place, self.wording.marked(self.trial.question, items, places), tokens
        )
        return {**row, "relevant": len(places)} if len(places) > 1 else row

    def _items(self, others: int, place: int, between: int = 0) -> tuple[list[str], list[int]]:
        """Give the items in their order, and the places of the relevant ones."""
        items, relevant = self._others[:others], self.trial.relevant
        places = [place + step + round(between * step / max(len(relevant) - 1, 1)) for step in range(len(relevant))]
        for at, item in zip(places, relevant, strict=True):
            items.insert(at, item)
        return items, places

    def _tokens(self, others: int, place: int) -> tuple[int, int, int]:
        """Where the relevant items start and stop, and the size of the prompt."""
        lead = self.wording.lead(place + 1)
        start = self.tokens_before[place] + self._added(place, lead.rstrip(" "))
        return start, start + max(self._relevant_tokens, 1), self._size(others) + self._shift(others, place)

    def _added(self, others: int, piece: str) -> int:
        """The tokens that `piece` adds after that many distractors."""
        border = (self.wording.joined([self._others[others - 1]], others) if others else self._head)[-BORDER:]
        if border not in self._borders:
            self._borders[border] = self._ruler.count(border)
        return self._ruler.count(border + piece) - self._borders[border]

    def _size(self, others: int) -> int:
        """The true size of the prompt that has the relevant items last."""
        if others not in self._whole:
            text = self.wording.text(self.trial.question, self._items(others, others)[0])
            self._whole[others] = self._ruler.count_prompt(text)
        return self._whole[others]

    def _estimate(self, others: int) -> int:
        """`_size`, but for an amount that does not depend on `others`."""
        ending = self.wording.joined(self.trial.relevant, others + 1, _edges) + self._tail[:_EDGE]
        return self.tokens_before[others] + self._added(others, ending)

    def _shift(self, others: int, place: int) -> int:
        """How many tokens more the prompt has with the relevant items at `place` than with them last."""
        if place == others:
            return 0
        touched = sorted({0, max(place - 1, 0), place, others - 1})
        few, relevant = [self._others[index] for index in touched], self.trial.relevant
        there, last = (
            self._ruler.count(
                self._head[-_EDGE:]
                + self.wording.joined([*few[:at], *relevant, *few[at:]], cut=_edges)
                + self._tail[:_EDGE]
            )
            for at in (touched.index(place), len(few))
        )
        return there - last

    def _most(self, room: int) -> int:
        """The most distractors whose `_estimate` stays within `room`."""
        reach = room - (self._estimate(0) - self.tokens_before[0]) + _EDGE // 2
        while self.tokens_before[-1] <= reach and (held := len(self._others)) < self.take(held + 1):
            pass
        others = max(bisect_right(self.tokens_before, reach) - 1, 0)
        while others and self._estimate(others) + max(self._shift(others, 0), 0) > room:
            others -= 1
        return others


def _edges(text: str) -> str:
    return text if len(text) <= 2 * _EDGE + 1 else f"{text[:_EDGE]} {text[-_EDGE:]}"
