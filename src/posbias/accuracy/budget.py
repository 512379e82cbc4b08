"""What a run may spend, and what it has spent."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

from posbias.errors import InputError
from posbias.runs.logbook import Logbook
from posbias.schema import Row, Usage
from posbias.values import check_length, check_number, check_numbers

_FIRST_STEP = 10
"""Under a budget of the user's, so many trials first show how long the replies are."""
NOT_SENT: Row = {"reply": "", "ended": "failed", "error": "it was not sent, since the budget is spent"}


class Load(NamedTuple):
    requests: float = 0
    prompt_tokens: float = 0
    reply_tokens: float = 0

    @classmethod
    def of(cls, prompts: Iterable[Row]) -> "Load":
        return total(Load(1, prompt["token_count"]) for prompt in prompts)


def total(loads: Iterable[Load]) -> Load:
    return Load(*map(sum, zip(Load(), *loads, strict=True)))


@dataclass(frozen=True)
class Budget:
    tokens: int | None = None
    price: tuple[float, float] | None = None
    """These are the prices of a million tokens of prompts and of replies."""
    most_cost: float | None = None

    @classmethod
    def of(cls, tokens: int | str | None, price: str | Sequence[float] | None, most_cost: float | None) -> Self:
        prices = check_numbers("--price", price, least=0)
        if price is not None and len(prices) != 2:
            raise InputError("--price takes two numbers, for a million tokens in and out, such as 2.5,10.")
        if most_cost is not None and not any(prices):
            raise InputError("--max-cost needs --price IN,OUT, the prices of a million tokens in and out. Add it.")
        return cls(
            None if tokens is None else check_length("--token-budget", tokens),
            (prices[0], prices[1]) if prices else None,
            None if most_cost is None else check_number("--max-cost", most_cost, least=1e-9),
        )

    @property
    def is_set(self) -> bool:
        return self.tokens is not None or self.most_cost is not None

    def cost(self, load: Load) -> float:
        of_prompts, of_replies = self.price or (0, 0)
        return (load.prompt_tokens * of_prompts + load.reply_tokens * of_replies) / 1e6

    def highest_cost(self, most: Load, tokens: float) -> float:
        """Give that of prompts and replies which stay within `most`, and together within so many `tokens`."""
        prompts_first = most._replace(reply_tokens=min(most.reply_tokens, tokens - most.prompt_tokens))
        replies_first = most._replace(prompt_tokens=min(most.prompt_tokens, tokens - most.reply_tokens))
        return max(self.cost(prompts_first), self.cost(replies_first))

    def share(self, load: Load) -> float:
        """Give the part of the budget that `load` takes."""
        by_tokens = (load.prompt_tokens + load.reply_tokens) / (self.tokens or math.inf)
        return max(by_tokens, self.cost(load) / (self.most_cost or math.inf))


class Meter:
    """It counts every request of a run, also those before it was resumed and those that only check a server."""

    def __init__(self, logbook: Logbook, budget: Budget, default_tokens: int | None) -> None:
        """`default_tokens` bound the trials after the first look, unless the user has set a `budget`."""
        self._logbook, self._is_default = logbook, not budget.is_set
        self.budget = budget if budget.is_set else Budget(default_tokens, budget.price)
        self.spent = Load(*logbook.recall("spent", ()))
        self._allowed = math.inf if self._is_default else 1.0
        self.is_frozen = False
        """Whether no further request may be sent."""
        self.grading = Load()
        """If a model grades the replies, each takes at most this besides its own tokens and those of its answer."""
        self._scale = 1.0
        """The reader has counted up to so many tokens for each of ours."""
        self._limit = 0
        self._note()

    def _note(self) -> None:
        self._logbook.note(spent=list(self.spent))

    def remember(self, saved: Load) -> None:
        """A run that was killed has saved its last replies, but not their count."""
        self.spent = Load(*map(max, self.spent, saved))
        self._note()

    def charge(self, load: Load) -> None:
        """Count what other readers have spent for this run."""
        self.spent = total([self.spent, load])
        self._note()

    def add(self, prompt: Row, reply_tokens: int, counted: int | None = None, limit: int = 0) -> None:
        """`counted` is a server's count of the prompt."""
        self.spent = total([self.spent, Load(1, counted or prompt["token_count"], reply_tokens)])
        if counted and prompt["token_count"] > 200:  # in a short prompt, the chat template would count too much
            self._scale = max(self._scale, counted / prompt["token_count"])
        self._limit = max(self._limit, limit)
        self._note()

    @contextmanager
    def up_to(self, share: float, *, is_first_look: bool) -> Iterator[None]:
        """Within this, the run may go on until it has used this share of its budget. A default spares a first look."""
        before = self._allowed
        self._allowed = before if is_first_look and self._is_default else min(before, share)
        try:
            yield
        finally:
            self._allowed = before

    def with_grading(self, load: Load, limit: int) -> Load:
        """`limit` bounds the tokens of a reply, and of its answer."""
        requests, prompt, reply = self.grading
        return total([load, Load(*(load.requests * part for part in (requests, prompt + 2 * limit * requests, reply)))])

    def allows(self, load: Load) -> bool:
        scaled = load._replace(prompt_tokens=load.prompt_tokens * self._scale)
        return not self.is_frozen and self.budget.share(total([self.spent, scaled])) <= self._allowed

    def affordable(self, trials: Sequence[Load], limit: int, reserve: Load) -> int:
        """Say how many of these `trials` to ask next. They take at most half of what is left, as replies may grow.

        `limit` stands for the length of a reply until some are known. `reserve` has to be left over.
        """
        reply = self.spent.reply_tokens / self.spent.requests if self.spent.requests else limit
        if not self.spent.requests and not self._is_default:
            trials = trials[:_FIRST_STEP]
        reserve, taken = total([reserve, Load(0, 0, max(limit, self._limit))]), Load()
        for count, trial in enumerate(trials):
            graded = self.with_grading(trial, limit)
            is_first, taken = not taken.requests, total([taken, graded, Load(0, 0, trial.requests * reply)])
            if trial.requests and not self.allows(total([reserve, taken, Load() if is_first else taken])):
                return count
        return len(trials)

    def usage(self) -> Usage:
        requests, prompts, replies = map(round, self.spent)
        usage: Usage = {"requests": requests, "prompt_tokens": prompts, "reply_tokens": replies}
        if self.budget.price:
            usage["cost"] = self.budget.cost(self.spent)
        return usage
