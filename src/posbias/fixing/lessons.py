"""What one step of fitting learns from: a context with several questions, and the model's own right replies to them.

A right reply is the one that the unchanged model gives when it sees the relevant item alone, as in Pos2Distill (EMNLP
2025). Fitting thus asks the model to find the item, and not to speak differently.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posbias.fixing.plan import Plan, Practice
from posbias.retrieval.answerers.local import Local
from posbias.retrieval.context import prompt_text
from posbias.retrieval.reasoning import answer_of
from posbias.retrieval.scoring import words
from posbias.retrieval.words import answer_span
from posbias.storage.rows import Row

_QUESTIONS, _SHORTEST = 8, 0.6


class Exchange(NamedTuple):
    prompt: list[int]
    reply: list[int]


@dataclass
class Lessons:
    local: Local
    length: int
    pools: list[list[tuple[Practice, list[int]]]]
    """For each kind of task, its trials with the tokens of their replies."""

    def lesson(self, step: int, generator: np.random.Generator) -> list[Exchange]:
        """The relevant items of some trials, shuffled among distractors, so that every depth is as likely."""
        pool = self.pools[step % len(self.pools)]
        drawn = [pool[place] for place in generator.permutation(len(pool))[:_QUESTIONS]]
        lead = drawn[0][0]
        others = lead.context.most_within(int(self.length * generator.uniform(_SHORTEST, 1)))
        asked = list({practice.context.trial.question: (practice, reply) for practice, reply in drawn}.values())
        # Long items, such as documents, leave room for fewer questions.
        asked = asked[: max(others // len(lead.context.trial.relevant), 1)]
        blocks = [practice.context.trial.relevant for practice, _ in asked]
        spare = max(others + len(blocks[0]) - sum(map(len, blocks)), 0)
        blocks += [[item] for item in lead.context.distractors(spare)]
        items = [item for place in generator.permutation(len(blocks)) for item in blocks[place]]
        prompts = (prompt_text(p.task, p.template, p.context.trial.question, items) for p, _ in asked)
        return [
            Exchange(self.local.prompt_tokens(text), reply) for text, (_, reply) in zip(prompts, asked, strict=True)
        ]


def lessons_of(plan: Plan, rows: Sequence[Row], part: str, local: Local, *, whole: bool) -> Lessons:
    """From the practice trials that the model gets right. Unless replies are kept `whole`, they end with the answer."""
    right: dict[str, list[tuple[Practice, list[int]]]] = defaultdict(list)
    bare: dict[str, list[tuple[Practice, list[int]]]] = defaultdict(list)
    for practice in plan.practice:
        if (row := rows[practice.row])["part"] != part:
            continue
        reply, tokens = row["none/reply"], row["none/reply_tokens"].tolist()
        bare[practice.kind].append((practice, row["answer_tokens"].tolist()))
        if answer_of(reply) == reply and words(reply, row["answers"]):
            span = None if whole else answer_span(reply, row["answers"])
            right[practice.kind].append((practice, tokens[: local.tokens_until(tokens, span[1])] if span else tokens))
    # A model that gets none right, even alone, has no wording to keep.
    return Lessons(local, plan.length, list((right or bare).values()))
