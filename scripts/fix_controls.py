"""Fits that `posbias fix` does not offer, as controls for scripts/fix_evidence.py. Each changes one thing in it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partialmethod
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

import posbias
from posbias.accuracy.tasks.wording import Wording
from posbias.corrections.weights.base import Switch
from posbias.fixing.fit.lessons import LookupLessons, PracticeLessons
from posbias.fixing.fit.objective import TERMS, Objective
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

    plain = Wording.text

    def moved(wording: Wording, question: str, items: Sequence[str]) -> str:
        # A look-up's item holds the key that is asked for. A passage begins with the name that its question has.
        ordered = sorted(items, key=lambda item: not (question in item or item.partition(":")[0] in question))
        return plain(wording, question, ordered)

    def lesson(lessons: Any, make: Callable[..., Any], generator: np.random.Generator) -> Any:
        with patch.object(Wording, "text", moved):
            return make(lessons, generator)

    with ExitStack() as stack:
        for kind in (LookupLessons, PracticeLessons):
            stack.enter_context(patch.object(kind, "__call__", partialmethod(lesson, kind.__call__)))
        stack.enter_context(patch.object(Objective, "_passes", lambda _, lesson: [[one] for one in lesson]))
        yield


def with_balance() -> AbstractContextManager[object]:
    """Add the penalty of `posbias.training.balance`, on one prompt of each step, whose last target is its answer."""
    plain = Objective.loss

    def loss(objective: Objective, term: str, step: int, switch: Switch, use: Callable[[Tensor], None]) -> float:
        if term == "finding":
            prompt, answer = objective.finding(np.random.default_rng([objective.seed, step, TERMS.index(term)]))[0]
            tokens = as_batch(objective.model, [*prompt, answer[0]])
            with switch(True), balance(objective.model) as remedy:
                logits = objective.model(input_ids=tokens[:, :-1], use_cache=False).logits
                use(remedy.loss(logits, tokens[:, 1:]) - cross_entropy(logits[0], tokens[0, 1:]))
        return plain(objective, term, step, switch, use)

    return patch.object(Objective, "loss", loss)
