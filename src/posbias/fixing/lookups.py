"""Look-up tasks in formats drawn at random, on which corrections are fitted and chosen.

None of them is JSON or uses the wording of `kv`, which is kept for the proof.
"""

import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.groups import USUAL_SIZE, seated
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.fixing.splits import Question

T = TypeVar("T")

_SUBJECTS = (
    *(("room", "extension"), ("order", "tracking code"), ("part", "shelf"), ("locker", "code")),
    *(("device", "serial"), ("session", "token"), ("account", "password"), ("file", "checksum")),
    *(("ticket", "seat"), ("car", "plate"), ("sample", "label"), ("product", "barcode")),
)
_HEADINGS = (
    "This list gives the {field} of each {thing}.\n\n",
    "Each {thing} below comes with its {field}.\n",
    "Records ({thing}, {field}):\n",
    "",
)
# An item, and what separates it from the next.
_ITEMS = (
    *(("{thing} {0}: {field} {1}", "\n"), ("{thing} {0} has the {field} {1}.", " "), ("{0},{1}", "\n")),
    *(("{0} = {1}", "\n"), ('{0} = "{1}"', "\n"), ("{0}={1}", "; "), ("| {0} | {1} |", "\n"), ("[{0}] {1}", "\n")),
    *(('<{thing} id="{0}">{1}</{thing}>', "\n"), ("- '{0}' -> '{1}'", "\n"), ("('{0}', '{1}')", ", ")),
    ('"{0}";"{1}"', "\n"),
    ("We checked {thing} {0} today, and its {field} turned out to be {1}.", " "),
    ("The {field} {1} belongs to {thing} {0}.", " "),
    ("{1} is the {field} of {thing} {0}.", "\n"),
    ("{1} was noted for {0}.", "\n"),
    ("{field} {1} ({thing} {0})", "\n"),
)
# A question, and a reply up to its answer.
_QUESTIONS = (
    ("What is the {field} of {thing} {0}?", "The {field} of {thing} {0} is"),
    ("Which {field} does {thing} {0} have?", "The {thing} {0} has the {field}"),
    ("Tell me the {field} for {thing} {0}. Be brief.", "The {field} for {thing} {0} is"),
    ("Question: What {field} is listed for {0}?", "The {field} listed for {0} is"),
    ("Look up {thing} {0} and give its {field}.", "The {field} of {thing} {0} is"),
)
_QUOTES = ("", '"', '"', "'")
_ALPHABETS = (
    string.digits,
    string.ascii_uppercase,
    string.ascii_lowercase + 3 * string.digits,
    string.ascii_uppercase + 2 * string.digits,
    string.digits + "abcdef",
    None,
)
_ONSETS, _VOWELS = "b br d dr f g k l m n p r s st t tr v z".split(), "aeiou"  # noqa: SIM905
_MOST_DRAWS = 100_000


@dataclass(frozen=True)
class Lookup:
    wording: Wording
    item: str
    """With `{0}` for a key and `{1}` for its value."""
    reply: str
    """Likewise."""
    entries: Iterator[tuple[str, str]]

    def prompt(self, key: str, entries: Sequence[tuple[str, str]]) -> str:
        return self.wording.text(key, [self.item.format(*entry) for entry in entries])

    def fill(self, length: int, ruler: Ruler, *, least: int) -> list[tuple[str, str]]:
        """New entries: enough for a prompt of about `length` tokens, and at `least` so many."""
        entries = list(islice(self.entries, least))
        size = ruler.count_prompt(self.prompt(entries[0][0], entries))
        for entry in self.entries:
            if (size := size + ruler.count(self.wording.separator + self.item.format(*entry))) > length:
                break
            entries.append(entry)
        return entries

    def with_any_key(self) -> "Lookup":
        """Give the form whose question names no key, and so is the same for all entries."""
        head = self.wording.template.partition("{context}")[0]
        return replace(self, wording=replace(self.wording, template=f"{head}{{context}}\n\nGive one of these entries."))

    @property
    def names_key(self) -> bool:
        return "{question}" in self.wording.template

    def trial(self, entries: Sequence[tuple[str, str]], place: int = 0) -> Trial:
        """It asks for the entry at `place`."""
        (key, value), others = entries[place], [self.item.format(*entry) for entry in entries]
        asked = others.pop(place)
        return Trial(key, [value], [asked], iter(others), len(entries), clashes=asked.__eq__)


def lookup_questions(split: str, count: int, length: int, positions: int, ruler: Ruler, seed: int) -> list[Question]:
    """A few at a time share their contexts, and have a format and so a task of their own."""
    questions: list[Question] = []
    size = min(positions, USUAL_SIZE)
    for first in range(0, count, size):
        form = lookup(np.random.default_rng([seed, first, *split.encode()]))
        entries = form.fill(length, ruler, least=positions)
        trials = [form.trial(entries, place) for place in range(size)]
        task = Task(partial(_only, trials), form.wording, positions=positions)
        questions += (Question(split, n, task, trial) for n, trial in seated(list(enumerate(trials, first)), size))
    return questions[:count]


def _only(trials: Sequence[Trial], _: Source) -> Trials:
    yield from trials


def lookup(generator: np.random.Generator) -> Lookup:
    (thing, field), (item, separator) = _one_of(_SUBJECTS, generator), _one_of(_ITEMS, generator)
    heading, (question, wording) = _one_of(_HEADINGS, generator), _one_of(_QUESTIONS, generator)
    quote = _one_of(_QUOTES, generator)

    def filled(text: str, *others: str) -> str:
        return text.format(*others, thing=thing, field=field)

    template = filled(heading) + "{context}\n\n" + filled(question, quote + "{question}" + quote)
    return Lookup(
        Wording(template, separator),
        filled(item, "{0}", "{1}"),
        filled(wording, quote + "{0}" + quote) + f" {quote}{{1}}{quote}.",
        _entries(_codes(generator), _codes(generator)),
    )


def made_up_word(generator: np.random.Generator) -> str:
    return "".join(generator.choice(_ONSETS) + generator.choice(list(_VOWELS)) for _ in range(3))


def _one_of(options: Sequence[T], generator: np.random.Generator) -> T:
    return options[int(generator.integers(len(options)))]


def _codes(generator: np.random.Generator) -> Callable[[], str]:
    alphabet, length = _one_of(_ALPHABETS, generator), generator.integers(4, 9)
    return lambda: "".join(generator.choice(list(alphabet), length)) if alphabet else made_up_word(generator)


def _entries(keys: Callable[[], str], values: Callable[[], str]) -> Iterator[tuple[str, str]]:
    used: set[str] = set()
    for _ in range(_MOST_DRAWS):
        if len(new := {(key := keys()), (value := values())} - used) == 2:
            used |= new
            yield key, value
