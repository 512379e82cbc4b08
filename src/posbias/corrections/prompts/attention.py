"""The model's calibrated attention ranks the documents again, and any measured curve then places them."""

from dataclasses import dataclass, field
from typing import Self

from posbias.corrections.prompts.base import Practice, check_ranking
from posbias.corrections.prompts.reorder import Reorder


@dataclass(frozen=True)
class ByAttention(Reorder):
    depths: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)

    reads_attention = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_ranking(practice, least=2)
        practice.check_attention()
        curve = practice.curve()
        return cls(curve.depths.tolist(), curve.values.tolist()) if curve else cls()

    @property
    def requests(self) -> int:
        return 3  # the ranking takes two passes


METHOD = ByAttention
