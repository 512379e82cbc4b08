"""The prompts on which all candidates are judged, as they are before any change."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posbias.accuracy.readers.base import Reader
from posbias.accuracy.scores import Cell, cell_of
from posbias.fixing.splits import Question
from posbias.runs.logbook import Logbook
from posbias.schema import Row

_SIMULATED_FIRST = 0.4
"""In a simulated ranking, the relevant document takes each rank with this chance, if it has no better one."""


@dataclass(frozen=True)
class Case:
    question: Question
    cell: Cell
    prompt: Row
    documents: Sequence[str]
    relevant: Sequence[int]
    """These are the places of the first and the last relevant document, or of the best one in a ranking."""

    def changed(self, ranks: Sequence[int], lead: str, reader: Reader) -> Row:
        """Give the prompt with the documents of these `ranks`, and with `lead` before them."""
        if list(ranks) == list(range(len(self.documents))) and not lead:
            return self.prompt
        question, places = self.question, sorted(ranks.index(place) for place in self.relevant if place in ranks)
        shown = [self.documents[rank] for rank in ranks]
        row = question.task.in_order(question.number, question.trial, shown, places or [0], reader.ruler, lead)
        row.update(length=self.prompt["length"], ranks=list(ranks))
        if "rank" in self.prompt:
            row["slot"] = places[0] if places else None
        return reader.prepared({**self.prompt, **row})


def at_every_slot(question: Question, reader: Reader) -> list[Case]:
    cases = []
    for row in question.task.prompts(question.number, question.trial, reader.ruler):
        last = row["place"] + row.get("relevant", 1) + row.get("between", 0) - 1
        prompt = reader.prepared({**row, "part": question.split})
        cases.append(Case(question, cell_of(row), prompt, row["documents"], [row["place"], last]))
    return cases


def as_ranked(question: Question, reader: Reader, seed: int) -> Case:
    """Give the one prompt in the row's own ranking, or else in a simulated one."""
    task, trial, number = question.task, question.trial, question.number
    context, length = question.context(reader.ruler), next(iter(task.lengths), None)
    if trial.ranking:
        items = list(trial.ranking[: context.most_within(length) + len(trial.relevant) if length else task.items])
    else:
        items = context.distractors(task.distractors_in(context, number, length))
        generator = np.random.default_rng([seed, number, *b"rank"])
        for item in trial.relevant:
            odds = (1 - _SIMULATED_FIRST if task.is_ranked else 1) ** np.arange(len(items) + 1)
            items.insert(generator.choice(len(odds), p=odds / odds.sum()), item)
    best = [rank for rank, item in enumerate(items) if item in trial.relevant][:1]  # a cut may have left none
    row = {
        **task.in_order(number, trial, items, best or [0], reader.ruler),
        "part": question.split,
        "length": length,
        "slot": best[0] if best else None,
        "rank": best[0] + 1 if best else None,
        "ranks": list(range(len(items))),
        "simulated": not trial.ranking,
    }
    return Case(question, Cell(), reader.prepared(row), items, best)


def warn_of_rankings(logbook: Logbook, cases: Sequence[Case]) -> None:
    """Say where the rankings are not a retriever's."""
    if not (task := cases[0].question.task).is_ranked:
        return
    if simulated := sum(case.prompt["simulated"] for case in cases):
        logbook.warn(
            f"{simulated:,} of {len(cases):,} trials have no ranking of their own, so one is simulated: the relevant "
            f"{task.noun} comes first in {_SIMULATED_FIRST:.0%} of them, and each later rank is less likely. For a "
            "result about your retriever, give rows with its documents in its order."
        )
    elif all(case.prompt["rank"] == 1 for case in cases):
        logbook.warn(
            "In every row the relevant document comes first, and that order is taken as the ranking. If your "
            "retriever is not that good, give the documents in its order."
        )
