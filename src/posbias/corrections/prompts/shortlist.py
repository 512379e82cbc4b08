"""Only the few tools that best match the request are sent."""

from typing import Self

from posbias.corrections.prompts.base import Practice
from posbias.corrections.prompts.by_match import ByMatch
from posbias.errors import NotApplicable

_KEPT = 5


class Shortlist(ByMatch):
    shortens = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        if practice.documents <= _KEPT:
            raise NotApplicable(f"with {practice.documents} tools it would leave none out")
        return cls()

    def ranks(self, count: int) -> list[int]:
        return list(range(min(count, _KEPT)))


METHOD = Shortlist
