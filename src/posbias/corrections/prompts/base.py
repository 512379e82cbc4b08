"""What every method of correcting a prompt is made of. Each is a dataclass, whose fields are its saved options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from posbias.corrections.prompts.ordering import Curve
from posbias.corrections.prompts.voting import Ballot
from posbias.errors import NotApplicable
from posbias.stats.distances import Floats


class Practice(Protocol):
    """`posbias fix` lends this to a method, so that it can find its options. It asks only what a method calls for."""

    documents: int
    """A typical prompt has so many."""
    is_ranked: bool
    builds_prompt: bool
    """Whether the model is a function that takes the documents, and never sees our prompt."""
    labels: list[str]
    by_text: bool
    """Whether a reply can pick an option by its text, and not only by its label."""

    def curve(self) -> Curve | None:
        """Give how well the model reads each depth, or None if that shows no difference."""

    def letter_logs(self) -> Floats:
        """Give the log-probabilities `[questions, rotations, letters]`, or raise `NotApplicable`."""

    def check_attention(self) -> None:
        """Raise `NotApplicable` unless the model's attention can be read."""


@dataclass(frozen=True)
class PromptMethod:
    corrects: ClassVar[str]

    @classmethod
    def find(cls, practice: Practice) -> Self:
        """Give the correction for this model and task. Raise `NotApplicable` if the method does not apply."""
        raise NotImplementedError

    @property
    def requests(self) -> int:
        """One question then takes so many."""
        return 1


@dataclass(frozen=True)
class DocumentMethod(PromptMethod):
    corrects = "documents"
    needs_ranking: ClassVar[bool] = True
    """Whether it counts on the best documents coming first."""
    reads_attention: ClassVar[bool] = False
    """Whether the model's calibrated attention ranks the documents again, before `ranks` places them."""
    reads_question: ClassVar[bool] = False
    """Whether its `matches` rank them again."""
    shortens: ClassVar[bool] = False
    """Whether it leaves documents out."""
    needs_context: ClassVar[bool] = False
    """Whether its `opening` holds the documents."""

    def matches(self, question: str, documents: Sequence[Any]) -> list[float]:
        raise NotImplementedError

    def ranked(self, count: int, attention: Sequence[float] | None) -> list[int]:
        """Give the `ranks`, after any `attention` has ranked the documents again."""
        order = range(count) if attention is None else np.argsort(np.negative(attention), kind="stable").tolist()
        return [order[rank] for rank in self.ranks(count)]

    def ranks(self, count: int) -> list[int]:
        """Give the ranks of the documents to show, from 0, in their order."""
        return list(range(count))

    def opening(self, question: str, context: str) -> str:
        """Give the text to put just before the documents, whose own text is `context`."""
        return ""


def check_own_prompt(practice: Practice) -> None:
    """A method that adds an `opening` needs the model to see our prompt."""
    if practice.builds_prompt:
        raise NotApplicable("the function builds its own prompt")


def check_ranking(practice: Practice, least: int) -> None:
    if not practice.is_ranked:
        raise NotApplicable("the sentences of a text have no ranking")
    if practice.documents < least:
        raise NotApplicable(f"with {practice.documents} documents it would not differ from another candidate")


@dataclass(frozen=True)
class OptionMethod(PromptMethod):
    labels: list[str]
    by_text: bool
    parser: str | None = field(default=None, kw_only=True)
    """The replies were read by this regular expression. It is empty if a function read them, which cannot be saved."""

    corrects = "options"
    needs_probabilities: ClassVar[bool] = True
    only_withholds: ClassVar[bool] = False
    """Whether it gives either the verdict of the model's own replies or a tie, and so never a new wrong one."""

    def is_by_lot(self, ballots: Sequence[Ballot]) -> bool:
        """Say whether `choose` has no reason for its pick, if it gets these in turn."""
        return False

    def choose(self, options: Sequence[Any], ask: Callable[[list[Any]], Ballot]) -> int | None:
        """Give the index of the option that is picked. `ask` shows the model the options in any rotation."""
        raise NotImplementedError
