"""A trial, and what trials are made from."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import tee
from typing import Any, NamedTuple, TypeAlias, TypeVar

from posbias.corpus.files import Warn
from posbias.corpus.questions import LABELLED_BY, QuestionRow, Unusable, causes
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError, counted
from posbias.runs.storage.rows import fingerprint
from posbias.stats.looks import Stop

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    question: str
    answers: list[str]
    relevant: list[str]
    """The items that answer the question."""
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
    clashes: Callable[[str], bool] | None = None
    """If any other item can be a distractor, this says whether one would give the answer away or contradict it."""
    marks: Mapping[str, Any] = field(default_factory=dict)
    """Every row of the trial gets these further fields, which its scoring or its figures need."""
    seat: "Seat | None" = None
    """It has one if it shares its contexts with other trials."""

    @cached_property
    def _drawn(self) -> list[Iterator[str]]:
        return [self.distractors]

    def others(self) -> Iterator[str]:
        """Give the `distractors` from the first one on, however often this is called."""
        self._drawn[0], again = tee(self._drawn[0])
        return again

    @cached_property
    def digest(self) -> str:
        """The same for the same data, whatever its file and format, and whatever the wording of the prompt."""
        texts = [self.question], self.answers, self.relevant, self.ranking, self.context
        return fingerprint([{"texts": [list(map(str.__str__, part)) for part in texts], "right": self.right}])


def is_model_labelled(trial: Trial) -> bool:
    return trial.row.get(LABELLED_BY) == "model"


class Seat(NamedTuple):
    group: int
    """This is the number of the first of the `members`."""
    members: Sequence[Trial]
    place: int


Trials: TypeAlias = Generator[Trial, None, None]


def _ignore(message: str) -> None:
    """Made-up trials have nothing to say."""


@dataclass(frozen=True)
class Source:
    """Trials are made from this."""

    data: Data
    seed: int
    warn: Warn = _ignore
    tell: Warn = _ignore
    column: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    fields: Sequence[str] = ()
    """What the item template names."""
    items: int | None = None
    distractors: str = "random"
    tools: Data = None
    labels: Sequence[str] = ()
    """The data's labels mean the options in this order, if the user has said so."""
    has_own_scorer: bool = True
    """Whether the user chose the scorer, and so answers for its suiting the data."""
    has_free_answers: bool = False
    """Whether the scorer can match an answer in other words, so that no document need hold it as it is written."""
    has_references: bool = False
    """Such rows share no contexts, since no rule can tell which other passages would give their answers away."""
    questions: Sequence[QuestionRow | Unusable] | None = None
    """These stand in for the rows of `data`, which have been read and labelled."""
    lenders: int | None = None
    """Only so many rows lend distractors. More rows then change no earlier prompt."""
    end: Stop = "rows"
    """This says why there are no further rows."""
    skipped: "Skipped" = field(default_factory=lambda: Skipped())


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
def skipping(source: Source) -> Iterator[Skipped]:
    """Warns of the rows that were skipped, once the reading ends."""
    skipped = source.skipped
    skipped.name = describe(source.tools if source.data is None else source.data)
    with suppress(GeneratorExit):  # the reader has enough
        yield skipped
    if skipped.rows:
        source.warn(f"Skipped {counted(len(skipped.rows), 'row')}: {causes(skipped.rows)}.")
