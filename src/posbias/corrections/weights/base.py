"""What every method of correcting a model is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

from torch import Tensor, nn

from posbias.stats.distances import Floats

M = TypeVar("M", bound="Method")


class NoFold(Exception):
    """Why a correction cannot be written into a model's weights, as a clause."""


class Finder(Protocol):
    """What `posbias fix` lends a method, so that it can find its values."""

    @property
    def model(self) -> Any:
        """The model to correct, which is frozen."""

    @property
    def seed(self) -> int: ...

    @property
    def texts(self) -> Sequence[Sequence[int]]:
        """The tokens of some ordinary text."""

    def warn(self, message: str) -> None: ...

    def rollout(self) -> tuple[Floats, int]:
        """Give the model's mean rollout on some of the `texts`, and its number of attention layers."""

    def fit(self, start: M, learning_rate: float) -> M:
        """Give the method with new values, with which the model finds more and is otherwise the same."""

    def best(self, settings: Iterable[M]) -> M:
        """The setting with the lowest loss on finding items."""


@dataclass
class Method(ABC):
    is_fitted: ClassVar[bool] = False
    """Whether `find` fits with gradients, which takes longer than a search."""

    options: dict[str, Any]
    """What JSON can hold, such as the names of the modules that it changes."""
    values: dict[str, Tensor]

    @property
    def name(self) -> str:
        """That of its file."""
        return type(self).__module__.rpartition(".")[2]

    @classmethod
    @abstractmethod
    def find(cls, finder: Finder) -> Self:
        """The correction for the finder's model. Raises `Untappable` if the method does not apply to that."""

    @abstractmethod
    def applied(self, model: nn.Module) -> AbstractContextManager[object]:
        """The model with this correction, for as long as the `with` lasts. No weight is changed."""

    def folded(self, model: nn.Module) -> dict[nn.Parameter, Tensor]:
        """The new value of each weight that changes, in at least float32. The model is left as it is."""
        raise NoFold(f"no weight can hold what {self.name} changes")

    def adapter_files(self, base: str | None) -> dict[str, bytes]:
        """Give the files with which PEFT loads it onto the model `base`, if it can."""
        return {}


def names_of(model: nn.Module) -> dict[nn.Module, str]:
    return {module: name for name, module in model.named_modules()}
