"""What one step of fitting learns from: a context with several questions, and the right replies to them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from posbias.fixing.lookups import Lookup, lookup
from posbias.fixing.plan import Plan, Practice
from posbias.replies.reasoning import answer_of
from posbias.replies.scoring import words
from posbias.replies.words import answer_span
from posbias.retrieval.answerers.prompter import Prompter
from posbias.retrieval.context import prompt_text
from posbias.storage.rows import Row

QUESTIONS, _SHORTEST = 10, 0.5


class Exchange(NamedTuple):
    prompt: list[int]
    reply: list[int]


Lessons: TypeAlias = Callable[[np.random.Generator], list[Exchange]]


@dataclass
class LookupLessons:
    """Each is in a new format. The whole reply is learnt, since a model that repeats the key wrongly finds nothing."""

    prompter: Prompter
    length: int

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        form = lookup(generator)
        entries = form.fill(int(self.length * generator.uniform(_SHORTEST, 1)), self.prompter.ruler, least=2)
        return [self.exchange(form, entries, place) for place in generator.permutation(len(entries))[:QUESTIONS]]

    def exchange(self, form: Lookup, entries: Sequence[tuple[str, str]], place: int) -> Exchange:
        key, value = entries[place]
        text = form.prompt(key, entries)
        return Exchange(
            self.prompter.prompt_tokens(text), self.prompter.reply_tokens(text, form.reply.format(key, value))
        )


@dataclass
class PracticeLessons:
    """A right reply is the unchanged model's, when it sees the relevant item alone, as in Pos2Distill (EMNLP 2025).

    Fitting thus asks the model to find the item, and not to speak differently.
    """

    prompter: Prompter
    length: int
    pools: list[list[tuple[Practice, list[int]]]]
    """For each kind of task, its trials with the tokens of their replies."""

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        """The relevant items of some trials, shuffled among distractors, so that every depth is as likely."""
        pool = self.pools[generator.integers(len(self.pools))]
        drawn = [pool[place] for place in generator.permutation(len(pool))[:QUESTIONS]]
        lead = drawn[0][0]
        others = lead.context.most_within(int(self.length * generator.uniform(_SHORTEST, 1)))
        asked = list({practice.context.trial.question: (practice, reply) for practice, reply in drawn}.values())
        # Long items, such as documents, leave room for fewer questions.
        asked = asked[: others // len(lead.context.trial.relevant) + 1]
        blocks = [practice.context.trial.relevant for practice, _ in asked]
        spare = max(others + len(blocks[0]) - sum(map(len, blocks)), 0)
        if lead.context.task.distances:
            blocks = [[item] for block in blocks for item in block]
        blocks += [[item] for item in lead.context.distractors(spare)]
        items = [item for place in generator.permutation(len(blocks)) for item in blocks[place]]
        prompts = (prompt_text(p.context.task, p.context.trial.question, items) for p, _ in asked)
        return [
            Exchange(self.prompter.prompt_tokens(text), reply) for text, (_, reply) in zip(prompts, asked, strict=True)
        ]


def practice_lessons(plan: Plan, rows: Sequence[Row], part: str, prompter: Prompter, *, whole: bool) -> Lessons:
    """From the practice trials that the model gets right. Unless replies are kept `whole`, they end with the answer."""
    right: dict[str, list[tuple[Practice, list[int]]]] = defaultdict(list)
    bare: dict[str, list[tuple[Practice, list[int]]]] = defaultdict(list)
    for practice in plan.practice:
        if (row := rows[practice.row])["part"] != part:
            continue
        reply, tokens = row["none/reply"], row["none/reply_tokens"].tolist()
        bare[practice.context.task.template].append((practice, row["answer_tokens"].tolist()))
        if answer_of(reply) == reply and words(reply, row["answers"]):
            if not whole and (span := answer_span(reply, row["answers"])):
                tokens = prompter.reply_tokens(row["prompt"], reply[: span[1]])
            right[practice.context.task.template].append((practice, tokens))
    # A model that gets none right, even alone, has no wording to keep.
    return PracticeLessons(prompter, plan.length, list((right or bare).values()))
