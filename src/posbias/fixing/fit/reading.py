"""Generated reading questions about invented places and things, which a fit practises."""

from collections.abc import Iterator
from functools import partial
from itertools import count, cycle

import numpy as np

from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.fixing.lookups import made_up_word
from posbias.scoring.rules import first_line_mentions
from posbias.scoring.words import holds_answer

_CHOICES = {
    "colour": "crimson, amber, violet, turquoise, silver, olive, indigo, scarlet, ochre, ivory",
    "good": "barley, wool, timber, salt, copper, olives, linen, honey, slate, tea, glass, paper",
    "country": "Norway, Chile, Kenya, Portugal, Vietnam, Canada, Greece, Peru, Finland, Egypt, Ireland, Nepal",
    "month": "January, February, April, June, July, August, September, October, November, December",
    "material": "granite, oak, brick, iron, limestone, concrete, bronze, marble, cedar, steel",
    "food": "beetles, berries, snails, minnows, acorns, moths, seaweed, termites, nectar, crabs",
}
# For each kind of thing: how it is introduced, then its facts as (kind of value, sentence, question).
_KINDS = {
    "{0} is a market town on a wide plain, with a busy railway station.": (
        (
            "year",
            "It received its charter in {1}, after a long dispute over tolls.",
            "When did {0} receive its charter?",
        ),
        ("number", "At the last census, {1} people lived there.", "How many people live in {0}?"),
        ("good", "For centuries its wealth came from the trade in {1}.", "what did the wealth of {0} come from"),
        ("name", "The river {1} runs along its eastern edge.", "Which river runs past {0}?"),
    ),
    "The {0} was a sailing ship that crossed the ocean for three decades.": (
        ("year", "She was launched in {1}, a year later than planned.", "when was the {0} launched"),
        ("country", "A shipyard in {1} built her for a group of merchants.", "In which country was the {0} built?"),
        ("good", "On most voyages her hold was full of {1}.", "What cargo did the {0} carry?"),
        ("name", "She was wrecked in a storm off Cape {1}, with no loss of life.", "where was the {0} wrecked"),
    ),
    "The {0} is a small bird of coastal marshes, which is seldom seen by day.": (
        ("colour", "Adults are easily known by their {1} throat.", "What colour is the throat of the {0}?"),
        ("food", "It feeds mainly on {1}, which it finds at dusk.", "what does the {0} eat"),
        ("month", "Its eggs are laid in {1} and hatch within three weeks.", "In which month does the {0} lay eggs?"),
        ("country", "Most of the population spends the winter in {1}.", "where does the {0} spend the winter"),
    ),
    "The {0} Bridge carries a road and a footpath over a deep gorge.": (
        ("material", "Its three arches are built of {1}.", "What is the {0} Bridge made of?"),
        ("year", "It opened to traffic in {1} and was widened later.", "when did the {0} Bridge open"),
        ("number", "About {1} vehicles cross it on a working day.", "How many vehicles cross the {0} Bridge a day?"),
        ("name", "It replaced a ferry to the village of {1}.", "To which village did the ferry at {0} Bridge go?"),
    ),
    "The {0} Festival is a week of music and street theatre.": (
        ("month", "It takes place every {1}, whatever the weather.", "when does the {0} Festival take place"),
        ("year", "A group of students started it in {1}.", "In which year was the {0} Festival started?"),
        ("colour", "On the last night everyone dresses in {1}.", "What colour is worn at the {0} Festival?"),
        ("country", "Although it began elsewhere, it is now held in {1}.", "where is the {0} Festival held"),
    ),
    "{0} is an adventure novel that was first printed in weekly parts.": (
        ("year", "It came out as a book in {1}, to mixed reviews.", "when was the novel {0} published as a book"),
        ("name", "Most of the story is set on the island of {1}.", "On which island is the novel {0} set?"),
        ("number", "The first edition sold {1} copies.", "how many copies did the first edition of {0} sell"),
        ("good", "Its plot turns on a stolen shipment of {1}.", "What is stolen in the novel {0}?"),
    ),
}


def _value(kind: str, generator: np.random.Generator) -> str:
    if kind in _CHOICES:
        return str(generator.choice(_CHOICES[kind].split(", ")))
    if kind == "name":
        return made_up_word(generator).capitalize()
    return str(generator.integers(1700, 2000)) if kind == "year" else f"{generator.integers(1100, 90_000):,}"


def _passage(generator: np.random.Generator) -> tuple[str, str, str]:
    """A passage, a question about it, and the answer."""
    opening, name = str(generator.choice(list(_KINDS))), made_up_word(generator).capitalize()
    facts = [_KINDS[opening][place] for place in generator.permutation(len(_KINDS[opening]))]
    values = [_value(kind, generator) for kind, *_ in facts]
    sentences = (sentence.format(name, value) for (_, sentence, _), value in zip(facts, values, strict=True))
    asked = int(generator.integers(len(facts)))
    return " ".join([f"{name}:", opening.format(name), *sentences]), facts[asked][2].format(name), values[asked]


def _trials(style: int, source: Source) -> Trials:
    def distractors(generator: np.random.Generator, answer: str) -> Iterator[str]:
        passages = (_passage(generator)[0] for _ in count())
        return (passage for passage in passages if not holds_answer(passage, [answer]))

    for number in count():
        generator = np.random.default_rng([source.seed, number, style])
        passage, question, answer = _passage(generator)
        clashes = partial(holds_answer, answers=[answer])
        yield Trial(question, [answer], [passage], distractors(generator, answer), clashes=clashes)


_STYLES = (
    ("Use the sources to answer briefly.\n\n{context}\n\nQuestion: {question}\nAnswer:", "\n", "Source {number}. "),
    ("{context}\n\nGoing by the passages above: {question}", "\n\n", ""),
    ("Here are some search results.\n\n{context}\n\nIn a few words, {question}", "\n", "[{number}] "),
)


def reading_trials(seed: int) -> Iterator[tuple[Task, Trial]]:
    """Give endless trials, in each wording in turn."""
    tasks = [
        Task(partial(_trials, style), Wording(template, separator, label=label), first_line_mentions)
        for style, (template, separator, label) in enumerate(_STYLES)
    ]
    streams = [(task, task.trials(Source(None, seed))) for task in tasks]
    return ((task, next(trials)) for task, trials in cycle(streams))
