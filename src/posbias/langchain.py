"""A LangChain document transformer. It needs the extra `langchain`."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from posbias.accuracy.guides import Guide, correction_in
from posbias.accuracy.reorder import reorder
from posbias.errors import InputError, import_extra
from posbias.runs.load import load

if TYPE_CHECKING:
    from langchain_core.documents import BaseDocumentTransformer, Document
else:
    _documents = import_extra("langchain_core.documents", "langchain", "posbias.langchain")
    BaseDocumentTransformer, Document = _documents.BaseDocumentTransformer, _documents.Document

__all__ = ["PositionReorder"]


class PositionReorder(BaseDocumentTransformer):
    """Stands in for `LongContextReorder`, with the order that `posbias.reorder` finds for your model.

    Args:
        result: A result of `retrieve`, or a correction of the prompt from `fix`, or the folder of either.
        length: Measures a document's text; None takes all documents to be equally long, as a correction always does.
    """

    def __init__(self, result: Guide, *, length: Callable[[str], float] | None = len) -> None:
        self._correction, self._length = correction_in(result), length
        if self._correction:
            self._correction.arrange([])  # a correction for options is refused now, not at the first query
        else:
            self._result = load(result) if isinstance(result, str | os.PathLike) else result
            reorder([], self._result)  # and so is a result without a curve

    def transform_documents(self, documents: "Sequence[Document]", **kwargs: Any) -> "Sequence[Document]":
        """`question_first` and `repeat` need `question=`, and `attention` also `model=` and `tokenizer=`."""
        if not (correction := self._correction):
            lengths = [self._length(document.page_content) for document in documents] if self._length else None
            return reorder(documents, self._result, lengths=lengths)
        given = {name: kwargs.get(name) for name in ("question", "model", "tokenizer")}
        if correction.lead("", "") and given["question"] is None:
            raise InputError("This correction puts the question before the documents. Pass it as question=.")
        arranged = correction.arrange(documents, **given)
        lead = correction.lead(given["question"] or "", "\n\n".join(one.page_content for one in arranged)).strip()
        return [Document(lead), *arranged] if lead else arranged
