"""The best documents go where the measured curve is highest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_ranking
from posbias.corrections.prompts.ordering import Curve, best_order
from posbias.errors import NotApplicable


@dataclass(frozen=True)
class Reorder(DocumentMethod):
    depths: list[float]
    values: list[float]

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_ranking(practice, least=2)
        if not (curve := practice.curve()):
            raise NotApplicable("the practice trials show no difference between positions, so it would keep the order")
        return cls(curve.depths.tolist(), curve.values.tolist())

    def ranks(self, count: int) -> list[int]:
        if not self.depths or count < 2:
            return super().ranks(count)
        return best_order(Curve(np.array(self.depths), np.array(self.values)), np.ones(count))


METHOD = Reorder
