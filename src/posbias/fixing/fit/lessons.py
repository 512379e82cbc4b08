"""What one step of fitting learns from: a context with several questions, and the right replies to them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from posbias.accuracy.readers.prompter import Prompter
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.context import Context
from posbias.fixing.lookups import Lookup, lookup
from posbias.fixing.splits import Question
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.scoring.rules import words
from posbias.scoring.words import answer_span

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


class _Example(NamedTuple):
    task: Task
    context: Context
    reply: list[int]


@dataclass
class PracticeLessons:
    """A right reply is the unchanged model's, when it sees the relevant item alone, as in Pos2Distill (EMNLP 2025).

    Fitting thus asks the model to find the item, and not to speak differently.
    """

    prompter: Prompter
    length: int
    pools: list[list[_Example]]
    """Each wording has its own."""

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        """The relevant items of some trials, shuffled among distractors, so that every depth is as likely."""
        pool = self.pools[generator.integers(len(self.pools))]
        drawn = [pool[place] for place in generator.permutation(len(pool))[:QUESTIONS]]
        lead = drawn[0].context
        others = lead.most_within(int(self.length * generator.uniform(_SHORTEST, 1)))
        asked = list({example.context.trial.question: example for example in drawn}.values())
        # Long items, such as documents, leave room for fewer questions.
        asked = asked[: others // len(lead.trial.relevant) + 1]
        blocks = [block for example in asked for block in example.task.blocks(example.context.trial)]
        spare = max(others + len(asked[0].context.trial.relevant) - sum(map(len, blocks)), 0)
        blocks += [[item] for item in lead.distractors(spare)]
        items = [item for place in generator.permutation(len(blocks)) for item in blocks[place]]
        return [
            Exchange(self.prompter.prompt_tokens(task.wording.text(context.trial.question, items)), reply)
            for task, context, reply in asked
        ]


def practice_lessons(
    questions: Sequence[Question], rows: Sequence[Row], prompter: Prompter, length: int, *, whole: bool
) -> Lessons:
    """Take the questions whose `rows` have a right reply. Unless replies are kept `whole`, they end with the answer."""
    right: dict[str, list[_Example]] = defaultdict(list)
    bare: dict[str, list[_Example]] = defaultdict(list)
    for question, row in zip(questions, rows, strict=True):
        task, context = question.task, question.context(prompter.ruler)
        reply, tokens = row["reply"], row["reply_tokens"].tolist()
        bare[task.wording.template].append(_Example(task, context, row["answer_tokens"].tolist()))
        if answer_of(reply) == reply and words(reply, row["answers"]):
            if not whole and (span := answer_span(reply, row["answers"])):
                tokens = prompter.reply_tokens(row["prompt"], reply[: span[1]])
            right[task.wording.template].append(_Example(task, context, tokens))
    # A model that gets none right, even alone, has no wording to keep.
    return PracticeLessons(prompter, length, list((right or bare).values()))
