"""Fits that `posbias fix` does not offer, as controls for the evidence. Each changes one thing in it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import posbias
from posbias.fixing.fit.lessons import Example, Exchange, LookupLessons, PracticeLessons
from posbias.fixing.fit.objective import TERMS, Objective, Part
from posbias.fixing.fit.packing import reply_losses
from posbias.fixing.lookups import Lookup
from posbias.fixing.procedure import Procedure
from posbias.models.decoding.generation import as_batch
from posbias.runs.storage.names import CORRECTIONS, STAGE
from posbias.training import balance


class _Fitted(Exception):
    """Ends a fix once its corrections are saved."""


def fit_only(out: Path, **options: Any) -> None:
    """Save the corrections of `posbias fix`, without choosing or proving."""

    with suppress(_Fitted), patch.object(Procedure, "_rank", side_effect=_Fitted):
        posbias.fix(out=out, **options)
    shutil.copytree(out / STAGE / CORRECTIONS, out / CORRECTIONS)


@contextmanager
def item_always_first() -> Iterator[None]:
    """The same questions and contexts, but each question gets its own pass, with its item moved to the front."""
    of_lookup, of_practice = LookupLessons.exchange, PracticeLessons.exchange

    def lookup(lessons: LookupLessons, form: Lookup, entries: Sequence[tuple[str, str]], place: int) -> Exchange:
        return of_lookup(lessons, form, [entries[place], *entries[:place], *entries[place + 1 :]], 0)

    def practice(lessons: PracticeLessons, example: Example, items: Sequence[str]) -> Exchange:
        return of_practice(
            lessons, example, sorted(items, key=lambda item: item not in example.question.trial.relevant)
        )

    with (
        patch.object(LookupLessons, "exchange", lookup),
        patch.object(PracticeLessons, "exchange", practice),
        patch.object(Objective, "_passes", lambda _, lesson: [[one] for one in lesson]),
    ):
        yield


def with_balance() -> AbstractContextManager[object]:
    """Add the penalty of `posbias.training.balance`, on one prompt of each step, whose last target is its answer."""
    plain = Objective.parts

    def penalty(model: Any, tokens: Tensor) -> Tensor:
        with balance(model, weight=0.003) as remedy:
            logits = model(input_ids=tokens[:, :-1], use_cache=False).logits
            return remedy.loss(logits, tokens[:, 1:]) - cross_entropy(logits[0], tokens[0, 1:])

    def parts(objective: Objective, model: Any, term: str, step: int, rank: int = 0) -> list[Part]:
        if term != "finding":
            return plain(objective, model, term, step, rank)
        prompt, answer = objective.finding(np.random.default_rng([objective.seed, step, TERMS.index(term), rank]))[0]
        return [
            partial(penalty, model, as_batch(model, [*prompt, answer[0]])),
            *plain(objective, model, term, step, rank),
        ]

    return patch.object(Objective, "parts", parts)


def _weighted(weights: Callable[[Tensor, Sequence[Exchange]], Tensor]) -> AbstractContextManager[object]:
    """`weights` gets the mean loss of each question of a context. Each token counts by its question's weight."""

    def loss(objective: Objective, model: Any, exchanges: Sequence[Exchange], passes: int) -> Tensor:
        losses = reply_losses(model, exchanges, objective.reach)
        sizes = [len(exchange.reply) for exchange in exchanges]
        means = torch.stack([own.mean() for own in losses.detach().split(sizes)])
        shares = weights(means, exchanges).repeat_interleave(torch.tensor(sizes))
        return (shares * losses).sum() / shares.sum() / passes

    return patch.object(Objective, "_loss", loss)


def with_weighting() -> AbstractContextManager[object]:
    """As in Pos2Distill, a position counts the more, the further the model is from its teacher there."""
    return _weighted(lambda losses, _: losses.softmax(dim=0))


@contextmanager
def with_anchor() -> Iterator[None]:
    """As in Pos2Distill, the best position has a term of its own, which counts as much as all others together."""
    plain, firsts = PracticeLessons.exchange, set[tuple[int, ...]]()

    def noted(lessons: PracticeLessons, example: Example, items: Sequence[str]) -> Exchange:
        exchange = plain(lessons, example, items)
        if items[0] in example.question.trial.relevant:
            firsts.add(tuple(exchange.prompt))
        return exchange

    def weights(_: Tensor, exchanges: Sequence[Exchange]) -> Tensor:
        return torch.tensor([max(len(exchanges) - 1.0, 1) if tuple(one.prompt) in firsts else 1.0 for one in exchanges])

    with patch.object(PracticeLessons, "exchange", noted), _weighted(weights):
        yield
