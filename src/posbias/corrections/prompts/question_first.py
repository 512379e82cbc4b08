"""The question also stands before the documents."""

from dataclasses import dataclass
from typing import Self

from posbias.corrections.prompts.base import DocumentMethod, Practice, check_own_prompt


@dataclass(frozen=True)
class QuestionFirst(DocumentMethod):
    lead: str

    needs_ranking = False

    @classmethod
    def find(cls, practice: Practice) -> Self:
        check_own_prompt(practice)
        return cls("Question: {question}\n\n")

    def opening(self, question: str, context: str) -> str:
        return self.lead.replace("{question}", question)


METHOD = QuestionFirst
