"""What a task is made of."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

from posbias.corpus.files import Warn
from posbias.corpus.questions import Unusable, causes
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError
from posbias.replies.scoring import Scorer
from posbias.retrieval.templates import filled, letter
from posbias.storage.rows import Row, fingerprint

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    question: str
    answers: list[str]
    relevant: list[str]
    """The items that answer the question. They move together, unless the task has `distances`."""
    distractors: Iterator[str]
    """In order, and as many as there are: perhaps endless."""
    own_items: int | None = None
    """How many items the row brought, if it brought its own distractors."""
    row: Mapping[str, Any] = field(default_factory=dict)
    """Of the data."""
    ranking: Sequence[str] = ()
    """The row's items in its own order, where that is a ranking or a list of options."""
    right: int | None = None
    """The place of the right option, if it is known."""
    context: Sequence[str] = ()
    """What else the data gives this trial, such as its own distractors."""

    @cached_property
    def digest(self) -> str:
        """The same for the same data, whatever its file and format, and whatever the wording of the prompt."""
        texts = [self.question], self.answers, self.relevant, self.ranking, self.context
        return fingerprint([{"texts": [list(map(str.__str__, part)) for part in texts], "right": self.right}])


Trials: TypeAlias = Generator[Trial, None, None]


@dataclass(frozen=True)
class Material:
    """What trials are made from."""

    data: Data
    seed: int
    warn: Warn
    tell: Warn
    column: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    fields: Sequence[str] = ()
    """What the item template names."""
    items: int | None = None
    hops: int = 2
    has_own_scorer: bool = True
    """Whether the user chose the scorer, and so answers for its suiting the data."""
    skipped: "Skipped" = field(default_factory=lambda: Skipped())


@dataclass(frozen=True)
class Task:
    trials: Callable[[Material], Trials]
    template: str
    study: Scorer
    """The rule of the paper for this task."""
    separator: str
    opening: str = ""
    closing: str = ""
    label: str = ""
    """What stands before each item, with its `{number}` or `{letter}`."""
    items: int | None = None
    length: int | None = None
    """A prompt's default size is one of these two."""
    depth_in_tokens: bool = False
    """Whether the slots are evenly spaced in tokens, and not in items."""
    noun: str = "item"
    """What a report calls an item."""
    roles: Sequence[str] = ()
    """What `--columns` can name."""
    fields: Sequence[str] | None = ("text",)
    """What an item template can name, or None if that depends on the data."""
    item_template: str | None = None
    distances: Sequence[float] = ()
    """The shares of the distractors that are put between the first relevant item and the last."""
    picks: Literal["label", "label or text"] | None = None
    """If a reply picks one of the items: by what."""
    rivals: Callable[[Row], Collection[str]] | None = None
    """If the answer is a code: those in a prompt that could be taken for it. A right reply names none of them."""

    def lead(self, number: int) -> str:
        """What stands between an item and the one before."""
        return self.separator * (number > 1) + self.label.format(number=number, letter=letter(number))

    def body(self, number: int, item: str) -> str:
        return item if self.item_template is None else filled(self.item_template, number, item)

    def labels(self, count: int) -> list[str]:
        name = letter if "{letter}" in (self.item_template or self.label) else str
        return [name(number) for number in range(1, count + 1)]


@dataclass
class Skipped:
    name: str = ""
    rows: list[Unusable] = field(default_factory=list)
    read: int = 0

    @property
    def share(self) -> float:
        return len(self.rows) / max(self.read, 1)

    def usable(self, rows: Iterable[T | Unusable]) -> Iterator[T]:
        """Notes the other rows. If there are only such, the data is refused."""
        is_empty = True
        for count, row in enumerate(rows, 1):
            self.read = max(self.read, count)  # a task may sift the same rows twice
            if isinstance(row, Unusable):
                self.rows.append(row)
            else:
                is_empty = False
                yield row
        if is_empty and self.rows:
            raise InputError(f"No row of {self.name} can be used: {causes(self.rows)}. Mend the rows.")


@contextmanager
def skipping(material: Material) -> Iterator[Skipped]:
    """Warns of the rows that were skipped, once the reading ends."""
    skipped = material.skipped
    skipped.name = describe(material.data)
    with suppress(GeneratorExit):  # the reader has enough
        yield skipped
    if skipped.rows:
        material.warn(f"Skipped {len(skipped.rows):,} row{'s' * (len(skipped.rows) > 1)}: {causes(skipped.rows)}.")
