"""Only the best three documents are kept."""

from typing import Self

from posbias.corrections.prompts.base import Practice, check_ranking
from posbias.corrections.prompts.fewer import Fewer


class Fewest(Fewer):
    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_ranking(practice, least=8)
        return cls(keep=3)


METHOD = Fewest
