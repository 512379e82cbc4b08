"""What one step of fitting learns from: a context with several questions, and the right replies to them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from posbias.accuracy.readers.prompter import Prompter
from posbias.fixing.lookups import Lookup, lookup
from posbias.fixing.splits import Question
from posbias.models.decoding.trees import common_length
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of, emptied
from posbias.scoring.rules import words
from posbias.scoring.words import answer_span

QUESTIONS, _SHORTEST = 10, 0.5
_NAMING_KEYS = 0.3
"""The share of the lessons on look-ups whose questions name a key."""
_RIVALS = 2
"""A question that has distractors of its own brings so many of them into a context."""
_FIRST_ITEM = re.compile(r"(?i)(\b(?:document|source|passage) #?|\[)1\b(?![.,]\d)")


class Exchange(NamedTuple):
    prompt: list[int]
    reply: list[int]


Lessons: TypeAlias = Callable[[np.random.Generator], list[Exchange]]


def _size(length: int, generator: np.random.Generator) -> int:
    """Half of the contexts have the full length, and the others are shorter."""
    return int(length * min(generator.uniform(_SHORTEST, 2 - _SHORTEST), 1))


def exchange_of(prompter: Prompter, text: str, given: str, reply: str) -> Exchange:
    """The reply goes on from `given`, which is not learnt."""
    lead = prompter.reply_tokens(text, given) if given else []
    return Exchange(prompter.prompt_tokens(text) + lead, prompter.reply_tokens(text, reply))


def no_thought(rows: Sequence[Row], *, opened: bool) -> str:
    """Give what this model would write before its answer if it had nothing to think about.

    A reply that is made up comes after that. It thus does not teach a model that thinks to stop doing so.
    """
    return next(filter(None, (emptied(row["reply"], opened=opened) for row in rows)), "")


@dataclass
class LookupLessons:
    """Each is in a new format. The first words of a reply are given, or the model would open all its replies so.

    A key that the question names is learnt too, since a model that repeats it wrongly finds nothing. Most questions
    name none, and the key is given. They then share all but the key and the value, which makes a step cheaper.
    """

    prompter: Prompter
    length: int
    given: str = ""

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        form = lookup(generator)
        form = form if generator.uniform() < _NAMING_KEYS else form.with_any_key()
        entries = form.fill(int(self.length * generator.uniform(_SHORTEST, 1)), self.prompter.ruler, least=2)
        return [self.exchange(form, entries, place) for place in generator.permutation(len(entries))[:QUESTIONS]]

    def exchange(self, form: Lookup, entries: Sequence[tuple[str, str]], place: int) -> Exchange:
        key, value = entries[place]
        text = form.prompt(key, entries)
        prompt, reply = exchange_of(self.prompter, text, self.given, form.reply.format(key, value))
        lead = form.reply.partition("{0}" if form.names_key else "{1}")[0].format(key).rstrip("\"' ")
        opening = common_length(reply, self.prompter.reply_tokens(text, lead))
        return Exchange(prompt + reply[:opening], reply[opening:])


class Example(NamedTuple):
    question: Question
    reply: str
    given: str = ""
    ending: Sequence[int] = ()
    """These tokens stop the reply, if that is learnt too."""


@dataclass
class PracticeLessons:
    """A right reply is the unchanged model's, when it sees the relevant item alone, as in Pos2Distill (EMNLP 2025).

    Fitting thus asks the model to find the item, and not to speak differently.
    """

    prompter: Prompter
    length: int
    pools: list[list[Example]]
    """Each wording has its own."""

    def __call__(self, generator: np.random.Generator) -> list[Exchange]:
        """The relevant items of some trials are shuffled among distractors, so that every depth is as likely."""
        pool = self.pools[generator.integers(len(self.pools))]
        drawn = {pool[at].question.trial.question: pool[at] for at in generator.permutation(len(pool))[:QUESTIONS]}
        asked, blocks = self._filled(list(drawn.values()), _size(self.length, generator))
        items = [item for place in generator.permutation(len(blocks)) for item in blocks[place]]
        return [self.exchange(example, items) for example in asked]

    def _filled(self, drawn: Sequence[Example], size: int) -> tuple[list[Example], list[tuple[str, ...]]]:
        """Give as many of the examples as fit into `size` tokens, and the blocks of items that fill those."""
        ruler, wording = self.prompter.ruler, drawn[0].question.task.wording
        question = max((example.question.trial.question for example in drawn), key=ruler.count)
        room = size - ruler.count_prompt(wording.text(question, []))
        asked, blocks = list[Example](), list[tuple[str, ...]]()

        def take(new: Sequence[tuple[str, ...]]) -> bool:
            nonlocal room
            tokens = ruler.count(wording.joined([item for block in new for item in block], len(blocks) + 2))
            if blocks and tokens > room:
                return False
            room -= tokens
            blocks.extend(new)
            return True

        for example in drawn:
            if take([block for block in map(tuple, _blocks_of(example.question)) if block not in blocks]):
                asked.append(example)
        taken = {item for block in blocks for item in block}
        for item in asked[0].question.trial.others():
            if item not in taken and not take([(item,)]):
                break
        return asked, blocks

    def exchange(self, example: Example, items: Sequence[str]) -> Exchange:
        """A reply that names its item by number gets the number that the item has here."""
        task, trial = example.question.task, example.question.trial
        reply, number = example.reply, items.index(trial.relevant[0]) + 1
        if not any(map(_FIRST_ITEM.search, trial.relevant)):
            reply = _FIRST_ITEM.sub(rf"\g<1>{number}", reply)
        prompt, tokens = exchange_of(self.prompter, task.wording.text(trial.question, items), example.given, reply)
        return Exchange(prompt, [*tokens, *example.ending])


def _blocks_of(question: Question) -> Iterator[Sequence[str]]:
    trial = question.trial
    yield from question.task.blocks(trial)
    yield from ([item] for item in islice(trial.others(), 0 if trial.clashes else _RIVALS))


def practice_lessons(
    questions: Sequence[Question], rows: Sequence[Row], prompter: Prompter, length: int, given: str, *, whole: bool
) -> PracticeLessons:
    """Take the questions whose `rows` have a right reply, with any reasoning that led to it.

    Unless replies are kept `whole`, they end with the answer.
    """
    right: dict[str, list[Example]] = defaultdict(list)
    bare: dict[str, list[Example]] = defaultdict(list)
    for question, row in zip(questions, rows, strict=True):
        reply, template = row["reply"], question.task.wording.template
        bare[template].append(Example(question, row["answers"][0], given))
        answer = answer_of(reply, opened=prompter.opens_reasoning)
        if not reply.endswith(answer) or not words(answer, row["answers"], row["question"]):
            continue
        if not whole and (span := answer_span(answer, row["answers"])):
            right[template].append(Example(question, reply[: len(reply) - len(answer) + span[1]]))
        else:
            ending = row["reply_tokens"][-1:].tolist() if row["ended"] == "stop" else []
            right[template].append(Example(question, reply, ending=ending))
    # A model that gets none right, even alone, has no wording to keep.
    return PracticeLessons(prompter, length, list((right or bare).values()))
