"""Ranking documents for a question by BM25, as a retriever would."""

from collections.abc import Sequence

import numpy as np
import regex

_TERM = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\w--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+", regex.V1
)
"""Scripts without spaces are matched by their characters."""
_MARGIN = 1.2


def terms_of(text: str) -> list[str]:
    return _TERM.findall(text.casefold()) or [""]


class Ranker:
    def __init__(self, documents: Sequence[str]) -> None:
        import bm25s

        self._index = bm25s.BM25()
        self._index.index(list(map(terms_of, documents)), show_progress=False)

    def scores(self, question: str) -> list[float]:
        return list(map(float, self._index.get_scores(terms_of(question))))

    def ranked(self, question: str, order: Sequence[int]) -> list[int]:
        """Give the places of the documents, with the best first. Equal ones keep their `order`."""
        scores = self._index.get_scores(terms_of(question))[order]
        return [order[at] for at in np.argsort(-scores, kind="stable")]

    def clearly_best(self, question: str) -> int | None:
        """Give the place of the best document, unless another comes near it."""
        scores = self._index.get_scores(terms_of(question))
        near = np.flatnonzero(_MARGIN * scores >= scores.max())
        return int(near[0]) if len(near) == 1 else None
