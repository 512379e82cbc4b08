"""The documents and the question stand twice, so that the second reading knows what is asked."""

from dataclasses import dataclass
from typing import Self

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_own_prompt


@dataclass(frozen=True)
class Repeat(DocumentMethod):
    question: str
    """This stands between the two copies of the context."""

    needs_ranking = False
    needs_context = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_own_prompt(practice)
        return cls("\n\nQuestion: {question}\n\n")

    def opening(self, question: str, context: str) -> str:
        return context + self.question.replace("{question}", question)


METHOD = Repeat
