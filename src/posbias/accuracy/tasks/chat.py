"""Remembering a fact or a standing instruction, which moves through the turns of a long conversation."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, filterfalse, islice
from typing import cast

import numpy as np

from posbias.accuracy.figures import findings
from posbias.accuracy.schema import TaskFigures
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.dialogue import Dialogue, Spoken
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.corpus.conversations import exchanges_of
from posbias.corpus.files import Reading
from posbias.corpus.passages import Item
from posbias.corpus.small_talk import small_talk
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.schema import Row
from posbias.scoring.words import holds_answer

_MOST_EXCHANGES, _NO_REPEAT_WITHIN = 20_000, 400
_OWNED = "gym locker, bike lock, office door, garage, suitcase, storage box, garden gate, safe, cellar, mailbox"
_NUMBERS = "code, serial number, order number, insurance number"
_OCCASIONS = (
    "Good night, I am back, Time for lunch, That is all for today, Wish me luck, I am off to work, Good morning, "
    "See you tomorrow, I need a break, Let us wrap up, I have arrived, It is raining again"
)
_SIGNALS = (
    "juniper, walrus, saffron, marble, falcon, velvet, cobalt, thistle, walnut, meteor, badger, orchid, trumpet, "
    "glacier, pelican, copper, lantern, mango, quartz, otter, cactus, violin, ember, bamboo"
)
_ASSENTS = (
    "Noted, Got it, All right, Understood, Certainly, Thanks for telling me, Very well, Of course, Will do, Happy to, "
    "That is fine by me, Consider it done"
)
"""If they were all the same, a model would learn from them to answer so to anything."""
_KINDS = {"fact": "facts", "instruction": "standing instructions"}


def _exchange(said: str, replied: str, subject: str = "") -> Item:
    messages = [{"role": "user", "content": said}, {"role": "assistant", "content": replied}]
    return Item.of(f"User: {said}\nAssistant: {replied}", {"subject": subject}, messages)


def _planted(kind: str, generator: np.random.Generator) -> tuple[str, str, Item]:
    """Give the last message, its answer, and the exchange that has it.

    An instruction waits for its occasion, since the filler's replies would otherwise show that it is not followed.
    """

    def one_of(options: str) -> str:
        return str(generator.choice(options.split(", ")))

    if kind == "fact":
        subject, value = f"the {one_of(_NUMBERS)} of my {one_of(_OWNED)}", str(generator.integers(10_000, 100_000))
        said = f"Please remember that {subject} is {value}."
        return f"What is {subject}?", value, _exchange(said, f"{one_of(_ASSENTS)}.", subject)
    occasion, signal = one_of(_OCCASIONS), one_of(_SIGNALS)
    said = f'From now on, whenever I write "{occasion}", reply with just the word "{signal}".'
    return occasion, signal, _exchange(said, f"{one_of(_ASSENTS)}.", occasion)


def _clashes(planted: Item, answer: str, item: str) -> bool:
    return cast(Item, item).fields["subject"] == planted.fields["subject"] or holds_answer(item, [answer])


def _own_chats(source: Source) -> list[Item]:
    found = exchanges_of(source.data, source.column, Reading(source.warn, source.encoding))
    if not (exchanges := [_exchange(*one) for one in dict.fromkeys(islice(found, _MOST_EXCHANGES))]):
        raise InputError(
            f"{describe(source.data)} has no chat in which a user's message gets a reply. Give rows with a list of "
            "messages, and name that column with --column."
        )
    return exchanges


def _going_round(exchanges: Sequence[Item], start: int) -> Iterator[Item]:
    return (exchanges[(start + step) % len(exchanges)] for step in range(len(exchanges)))


def _trials(source: Source) -> Trials:
    """The user's chats keep their order, from a place drawn at random."""
    own = None if source.data is None else _own_chats(source)
    recent = deque[tuple[str, str]](maxlen=_NO_REPEAT_WITHIN)
    for number in count():
        generator, kind = np.random.default_rng([source.seed, number]), list(_KINDS)[number % len(_KINDS)]
        drawn = (_planted(kind, generator) for _ in count())
        question, answer, planted = next(one for one in drawn if one[:2] not in recent)
        recent.append((question, answer))
        start = int(generator.integers(len(own))) if own else 0
        filler = _going_round(own, start) if own else (_exchange(*one) for one in small_talk(generator))
        clashes, marks = partial(_clashes, planted, answer), {"kind": kind}
        yield Trial(
            question, [answer], [planted], filterfalse(clashes, filler), row=marks, clashes=clashes, marks=marks
        )


@dataclass(frozen=True)
class _InTurns(Spoken):
    """A correction's lead goes into the last message, and its context is what the user has said."""

    def dialogue(self, text: str, question: str, items: Sequence[str], lead: str) -> Dialogue:
        earlier = (message for item in items for message in cast(Item, item).original)
        return Dialogue.of(text, [*earlier, {"role": "user", "content": lead + question}])

    def frame(self, question: str, lead: str = "") -> tuple[str, str]:
        return super().frame(lead + question)

    def context(self, items: Sequence[str]) -> str:
        return "\n".join(" ".join(cast(Item, item).original[0]["content"].split()) for item in items)


class _Remembering(Task):
    correctable = ("turns", "weights")
    is_ranked = False

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        parts = {name: [row for row in rows if row["kind"] == kind] for kind, name in _KINDS.items()}
        return {"by_kind": [{"kind": name, **findings(own, seed, level)} for name, own in parts.items() if own]}


TASK = _Remembering(_trials, _InTurns("{context}\nUser: {question}\nAssistant:"), default_items=20, noun="turn")
