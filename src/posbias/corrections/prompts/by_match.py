"""The tools are ranked by BM25 against the request, so that the best match comes first."""

from collections.abc import Sequence
from typing import Any, Self

from posbias.corpus.tools import about, tool_of
from posbias.corrections.prompts.base import DocumentMethod, Practice
from posbias.errors import InputError, brief
from posbias.scoring.similar import Ranker


class ByMatch(DocumentMethod):
    corrects = "tools"
    needs_ranking = False
    reads_question = True

    @classmethod
    def find(cls, practice: Practice) -> Self:
        return cls()

    def matches(self, question: str, documents: Sequence[Any]) -> list[float]:
        texts = []
        for document in documents:
            if not (tool := tool_of(document)):
                raise InputError(f"This correction takes the definitions of tools, not {brief(document)}.")
            texts.append(about(tool))
        return Ranker(texts).scores(question)


METHOD = ByMatch
