"""The best documents go to both ends, and the worst into the middle."""

from typing import Self

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_ranking


class BothEnds(DocumentMethod):
    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_ranking(practice, least=3)
        return cls()

    def ranks(self, count: int) -> list[int]:
        return [*range(0, count, 2), *reversed(range(1, count, 2))]


METHOD = BothEnds
