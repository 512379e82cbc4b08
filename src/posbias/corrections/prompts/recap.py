"""The last message of a conversation begins with all that the user has said before."""

from collections.abc import Sequence
from typing import Self

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_own_prompt


class Recap(DocumentMethod):
    corrects = "turns"
    needs_ranking = False
    needs_context = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_own_prompt(practice)
        return cls()

    def quoted(self, question: str, said: Sequence[str]) -> Sequence[str]:
        return said

    def opening(self, question: str, context: str) -> str:
        """`context` has one of the user's messages in each line."""
        lines = "".join(f"- {line}\n" for line in self.quoted(question, context.splitlines()))
        return f"Earlier I wrote:\n{lines}\nNow my new message:\n"


METHOD = Recap
