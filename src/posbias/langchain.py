"""A LangChain document transformer. It needs the extra `langchain`."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from posbias.api.load import load
from posbias.api.reorder import Guide, reorder
from posbias.errors import import_extra

if TYPE_CHECKING:
    from langchain_core.documents import BaseDocumentTransformer, Document
else:
    BaseDocumentTransformer = import_extra(
        "langchain_core.documents", "langchain", "posbias.langchain"
    ).BaseDocumentTransformer

__all__ = ["PositionReorder"]


class PositionReorder(BaseDocumentTransformer):
    """Stands in for `LongContextReorder`, with the order that `posbias.reorder` finds for your model.

    `length` measures a document's text; None takes all documents to be equally long.
    """

    def __init__(self, result: Guide, *, length: Callable[[str], float] | None = len) -> None:
        self._result = load(result) if isinstance(result, str | os.PathLike) else result
        self._length = length
        reorder([], self._result)  # a result without a curve is refused now, not at the first query

    def transform_documents(self, documents: "Sequence[Document]", **kwargs: Any) -> "Sequence[Document]":
        lengths = [self._length(document.page_content) for document in documents] if self._length else None
        return reorder(documents, self._result, lengths=lengths)
