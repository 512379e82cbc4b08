"""Scoring documents by the attention that a question pays them, less what an empty question pays.

The empty question shows what a document gets for its place alone (Found in the Middle, arXiv 2406.16008).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from posbias.models.calling import logits_of
from posbias.models.decoding.generation import as_batch
from posbias.models.patching import evaluating
from posbias.models.tap.attention import Attention
from posbias.models.tap.edits import tap_on, working_route

OPENING, LEAD, EMPTY = "Here are some documents.", "\n\nFind what answers this question:", "N/A"


@contextmanager
def calibrated_attention(model: Any, tokenizer: Any) -> Iterator[Callable[[str, Sequence[str]], list[float]]]:
    """Yields a function from a question and its documents to their scores. Each call takes two forward passes."""

    def encoded(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def paid(context: list[int], question: str) -> Tensor:
        """To each token of the context, by the question's mean token, over all layers and heads."""
        asked, total = encoded(f" {question}"), torch.zeros(len(context), dtype=torch.float64)

        def watch(_: nn.Module, attention: Attention) -> Attention:
            shares = attention.rows(len(context), attention.length).probabilities()
            total.add_(shares.mean(dim=2).sum(dim=(0, 1))[: len(context)].cpu())
            return attention

        with tap.editing(watch), torch.no_grad():
            logits_of(model, as_batch(model, context + asked), last=1)
        return total

    def scores(question: str, documents: Sequence[str]) -> list[float]:
        pieces = [tokenizer.encode(OPENING), *(encoded(f"\n\n{text}") for text in documents)]
        context = [*chain(*pieces), *encoded(LEAD)]
        excess = paid(context, question) - paid(context, EMPTY)
        return [excess[start:stop].sum().item() for start, stop in pairwise(accumulate(map(len, pieces)))]

    with evaluating(model), tap_on(model, working_route(model)[0]) as tap:
        yield scores
