"""Saying what a run can cost before it begins, and taking its trials in steps that its budget allows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.errors import InputError
from posbias.render.parts import money, plan_sentence
from posbias.runs.run import Run
from posbias.schema import Plan
from posbias.scoring.room import ROOM_TO_THINK


@dataclass(frozen=True)
class Purse:
    run: Run
    reader: Reader
    decoding: Decoding

    def announce(self, left: Load, first: Load, *, at_most: bool = False) -> Plan:
        """Say what it takes to ask the prompts that are `left`, of which the `first` look has some.

        Their `reply_tokens` are those that replies may take beyond the limit.
        """
        meter, limit = self.reader.meter, self.decoding.limit
        spared = 0 if self.reader.options.budget.is_set else first.prompt_tokens + self._replies(first)
        tokens = max(meter.budget.tokens or math.inf, spared)
        most = meter.with_grading(left._replace(reply_tokens=self._replies(left)), limit)
        most = Load(most.requests, min(most.prompt_tokens, tokens), min(most.reply_tokens, tokens))
        plan: Plan = {
            "requests": int(most.requests),
            "prompt_tokens": int(most.prompt_tokens),
            "most_new_tokens": int(most.reply_tokens),
            "estimated": self.reader.is_estimating,
        }
        if at_most or meter.budget.is_set or meter.grading.requests:
            plan["at_most"] = True
        if self.reader.has_limit and not self.decoding.is_fixed:
            plan["most_room"] = ROOM_TO_THINK
        if meter.budget.price:
            plan["cost"] = meter.budget.highest_cost(most, tokens)
        if meter.budget.most_cost:
            plan["max_cost"] = meter.budget.most_cost
            plan["cost"] = min(plan["cost"], plan["max_cost"])
        if meter.budget.tokens:
            plan["token_budget"], plan["is_budget_default"] = meter.budget.tokens, not self.reader.options.budget.is_set
        self.run.tell(plan_sentence(plan))
        return plan

    def require(self, least: Load) -> None:
        """Refuse a budget of the user's that cannot pay for the `least` that a result takes."""
        budget, needed = self.reader.options.budget, total([least, self._reserve])
        needed = needed._replace(reply_tokens=self._replies(least))
        needed = self.reader.meter.with_grading(needed, self.decoding.limit)
        if not self.run.rows and not self.run.is_dry and budget.share(needed) > 1:
            cost = f", which cost {money(budget.cost(needed))}" if budget.price else ""
            raise InputError(
                f"The budget does not cover the fewest trials that give a result. They can take "
                f"{needed.prompt_tokens + needed.reply_tokens:,.0f} tokens{cost}. Raise --max-cost or --token-budget."
            )

    def _replies(self, load: Load) -> float:
        return load.requests * self.decoding.limit + load.reply_tokens

    @property
    def _reserve(self) -> Load:
        return Load(0, self.reader.checks * self.decoding.longest)

    def in_steps(self, trials: Sequence[Load], ask: Callable[[int, int], None], *, least: int = 0) -> int:
        """Have `ask` take the `trials` from a start to a stop, and give how many the budget allowed.

        The first `least` are taken in any case. Even so, no request is sent that a budget of the user's forbids.
        """
        done = 0
        while done < len(trials):
            affordable = partial(self.reader.meter.affordable, trials[done:], self.decoding.limit, self._reserve)
            stop = max(done + self.run.team.first(affordable), min(least, len(trials)))
            if stop == done:
                break
            ask(done, stop)
            done = stop
        return done
