"""Only the better half of the documents is kept."""

from dataclasses import dataclass
from typing import Self

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_ranking


@dataclass(frozen=True)
class Fewer(DocumentMethod):
    keep: int

    shortens = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_ranking(practice, least=2)
        return cls(practice.documents // 2)

    def ranks(self, count: int) -> list[int]:
        return list(range(count))[: self.keep]


METHOD = Fewer
