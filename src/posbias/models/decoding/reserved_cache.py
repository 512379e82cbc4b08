"""A cache for decoding a batch, with room set aside for the replies.

The library's own cache copies all that it holds at every step, which on a CPU takes half of the step's time.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import DynamicLayer


class ReservedLayer(DynamicLayer):
    def __init__(self, states: Sequence[tuple[Tensor, Tensor]], spare: int) -> None:
        """`states` are each row's keys and values, `[1, groups, length, size]`. They get padded on the left."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.lazy_initialization(*states[0])
        self._length = max(keys.shape[2] for keys, _ in states)
        self._whole = [
            part.new_zeros(len(states), part.shape[1], self._length + spare, part.shape[3]) for part in states[0]
        ]
        for row, parts in enumerate(states):
            for whole, part in zip(self._whole, parts, strict=True):
                whole[row, :, self._length - part.shape[2] : self._length] = part[0]
        self._filled()

    def _filled(self) -> tuple[Tensor, Tensor]:
        self.keys, self.values = keys, values = [whole[:, :, : self._length] for whole in self._whole]
        return keys, values

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + key_states.shape[2]
        for whole, part in zip(self._whole, (key_states, value_states), strict=True):
            whole[:, :, start : self._length] = part
        return self._filled()

    def state(self, row: int, columns: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = (whole[row : row + 1].index_select(2, columns.to(whole.device)) for whole in self._whole)
        return keys, values

    def keep(self, rows: Sequence[int]) -> None:
        """Only the rows that change their place are copied, and none may come from a place that another takes."""
        for whole in self._whole:
            for place, row in enumerate(rows):
                if place != row:
                    whole[place] = whole[row]
        self._whole = [whole[: len(rows)] for whole in self._whole]
        self._filled()
