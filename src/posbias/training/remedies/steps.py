"""What a training loop that we do not own needs of a remedy."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Terms(NamedTuple):
    plain: Tensor
    """The mean cross-entropy."""
    extra: Tensor | None
    """What the remedy adds to it, if it adds anything in this batch."""
    scored: int
    """The number of tokens that have a target."""


class Watcher(AbstractContextManager[Any], Protocol):
    """The public side of a remedy. Its `with` goes around each batch's forward and backward pass."""

    imbalance: float | None

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Steps(NamedTuple):
    remedy: Watcher
    terms: Callable[[Tensor, Tensor, Tensor | None, Tensor | None], Terms]
    """From a batch's logits, targets, attention mask and position ids."""
    end: Callable[[], None]
    """To be called after each step of the optimiser."""
