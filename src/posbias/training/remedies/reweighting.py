"""The remedy that weights each position's loss: `reweight`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, distributed, nn

from posbias.errors import InputError
from posbias.stats.distances import Floats, density, imbalance
from posbias.training.remedies.positions import Positions
from posbias.training.remedies.remedy import Remedy
from posbias.values import check_number, check_numbers

LOWEST, HIGHEST = 0.15, 8.0
UPDATE_EVERY, ETA = 10, 0.5


def reweight(
    model: nn.Module,
    *,
    every: int = UPDATE_EVERY,
    eta: float = ETA,
    weights: ArrayLike | None = None,
    embedding: str | nn.Module | None = None,
) -> Remedy:
    """Weight the loss of each position, and move the weight towards the positions of low influence.

    The current weights are `state_dict()["weights"]`. The other arguments are those of `balance`.

    Args:
        every: How many steps lie between updates of the weights. Each update costs one more backward pass.
        eta: How strong an update is. It multiplies each weight by its position's influence to the power of `-eta`.
        weights: A fixed weight for each position, to use in place of the updates.
    """
    return _Reweight(model, embedding, every, eta, weights)


def updated(weights: Floats, influence: Floats, eta: float) -> Floats:
    """`clip(c · w · m**-eta)` with the `c` that gives a mean of 1."""
    raw = np.log(weights) - eta * np.log(np.maximum(influence, 1e-300))
    low, high = np.log(LOWEST) - raw.max(), np.log(HIGHEST) - raw.min()
    for _ in range(100):
        middle = (low + high) / 2
        new = np.exp(np.clip(raw + middle, np.log(LOWEST), np.log(HIGHEST)))
        low, high = (middle, high) if new.mean() < 1 else (low, middle)
    return np.asarray(new)


class _Reweight(Remedy):
    _second_order = False

    def __init__(
        self, model: nn.Module, embedding: str | nn.Module | None, every: int, eta: float, weights: Any
    ) -> None:
        super().__init__(model, embedding, every)
        self._eta, self._fixed = check_number("eta", eta, least=0), weights is not None
        self._weights = np.array(
            check_numbers("weights", weights.tolist() if isinstance(weights, Tensor) else weights, 0)
        )
        self._measured: list[Floats] = []  # sums and counts by position, of this step's batches

    @property
    def _due(self) -> bool:
        return not self._fixed and super()._due

    def _extra(self, logits: Tensor, losses: Tensor, positions: Positions) -> Tensor:
        needed = int(positions.position[positions.scored].max()) + 1
        if self._fixed and needed > len(self._weights):
            raise InputError(
                f"There are {len(self._weights)} weights, and a sequence has {needed} positions. Give more."
            )
        self._grow(needed)
        weights = torch.from_numpy(self._weights).to(losses)[positions.position.clamp(max=needed - 1)]
        if self._due:
            totals = positions.totals(self._energy((losses * weights * positions.mean_share).sum()))
            self._measured.append(np.array([total.tolist() for total in totals]))
        return (losses * (weights - 1)).sum() / positions.scored.sum()

    def _grow(self, length: int) -> None:
        self._weights = np.pad(self._weights, (0, max(length - len(self._weights), 0)), constant_values=1)

    def _end_step(self) -> None:
        measured, self._measured = self._measured, []
        if self._due and distributed.is_available() and distributed.is_initialized():
            everyone: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(everyone, measured)
            measured = [part for parts in everyone for part in parts]
        if measured:
            length = max(part.shape[1] for part in measured)
            sums, counts = np.sum([np.pad(part, ((0, 0), (0, length - part.shape[1]))) for part in measured], axis=0)
            if np.isfinite(sums).all() and sums.any():
                self._grow(length)
                self._weights[:length] = updated(self._weights[:length], density(sums / counts), self._eta)
                self.imbalance = float(imbalance(sums / counts))
        super()._end_step()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "weights": self._weights.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._weights = np.array(state["weights"], dtype=np.float64)
