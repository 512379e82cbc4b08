"""What a task is made of."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from posbias.corpus.files import Warn
from posbias.corpus.sources import Data
from posbias.retrieval.scoring import Scorer


@dataclass(frozen=True)
class Trial:
    question: str
    answers: list[str]
    relevant: list[str]
    """The items that answer the question. They move together."""
    distractors: Iterator[str]
    """In order, and as many as there are: perhaps endless."""
    own_items: int | None = None
    """How many items the row brought, if it brought its own distractors."""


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
    first_rules: bool = False
    """Whether to make prompts as the first release did, in order to extend one of its runs."""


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
    """What stands before each item, with its `{number}`."""
    items: int | None = None
    length: int | None = None
    """A prompt's default size is one of these two."""
    depth_in_tokens: bool = False
    """Whether the slots are evenly spaced in tokens, and not in items."""
