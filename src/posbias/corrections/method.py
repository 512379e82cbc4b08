"""What every method of correcting a model is made of."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn


class NoFold(Exception):
    """Why a correction cannot be written into a model's weights, as a clause."""


@dataclass
class Method(ABC):
    name: ClassVar[str]
    options: dict[str, Any]
    """What JSON can hold, such as the names of the modules that it changes."""
    values: dict[str, Tensor]

    @abstractmethod
    def applied(self, model: nn.Module) -> AbstractContextManager[object]:
        """The model with this correction, for as long as the `with` lasts. No weight is changed."""

    def folded(self, model: nn.Module) -> dict[nn.Parameter, Tensor]:
        """The new value of each weight that changes, in at least float32. The model is left as it is."""
        raise NoFold(f"no weight can hold what {self.name} changes")


def names_of(model: nn.Module) -> dict[nn.Module, str]:
    return {module: name for name, module in model.named_modules()}
