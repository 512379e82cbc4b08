"""Changes to a prompt of ranked documents. Each starts from the row's own ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from posbias.corrections.ordering import retrieval_curve
from posbias.fixing.prompting.stages import Corrections, Trials
from posbias.results.prompt_fix import SIMULATED_FIRST
from posbias.results.retrieve import summarise
from posbias.results.scores import score_of
from posbias.retrieval.answerers import Answerer
from posbias.retrieval.context import Context
from posbias.retrieval.layout import Layout
from posbias.retrieval.tasks.base import Trial
from posbias.runs.run import Run
from posbias.storage.rows import Row

_FEWEST, _LEAD = 3, "Question: {question}\n\n"


class _Ranked(NamedTuple):
    context: Context
    others: int
    """How many distractors a prompt of the sweep has."""
    items: list[str]
    rank: int | None
    """Of the best relevant item, from 0; None if the cut left none."""
    simulated: bool


@dataclass
class DocumentChanges:
    run: Run
    layout: Layout
    answerer: Answerer
    methods: Sequence[str]
    _ranked: dict[int, _Ranked] = field(default_factory=dict)

    def rank(self, trials: Trials) -> None:
        """Give each trial its ranking, and say where that is not a retriever's."""
        self._ranked = {number: self._ranking(number, trial) for number, trial in trials.items()}
        ranked, warn = self._ranked.values(), self.run.warn
        if self.layout.by_tokens:
            return
        if simulated := sum(one.simulated for one in ranked):
            warn(
                f"{simulated:,} of {len(ranked):,} trials have no ranking of their own, so one is simulated: the "
                f"relevant {self.layout.task.noun} comes first in {SIMULATED_FIRST:.0%} of them, and each later rank "
                "is less likely. For a result about your retriever, give rows with its documents in its order."
            )
        elif all(one.rank == 0 for one in ranked):
            warn(
                "In every row the relevant document comes first, and that order is taken as the ranking. If your "
                "retriever is not that good, give the documents in its order."
            )

    def _ranking(self, number: int, trial: Trial) -> _Ranked:
        settings, context = self.run.settings, Context(self.layout.task, trial, self.layout.ruler)
        length, wanted, relevant = next(iter(settings["lengths"]), None), settings["items"], len(trial.relevant)
        if trial.ranking:
            items = list(trial.ranking[: context.most_within(length) + relevant if length else wanted])
            others = context.take(max(len(items) - relevant, 0))
        else:
            others = self.layout.distractors_in(context, number, wanted, length)
            items, generator = context.distractors(others), np.random.default_rng([settings["seed"], number, *b"rank"])
            for item in trial.relevant:
                # A needle's text is not ranked, so it is as likely anywhere.
                odds = (1 if self.layout.by_tokens else 1 - SIMULATED_FIRST) ** np.arange(len(items) + 1)
                items.insert(generator.choice(len(odds), p=odds / odds.sum()), item)
        rank = next((rank for rank, item in enumerate(items) if item in trial.relevant), None)
        return _Ranked(context, others, items, rank, not trial.ranking)

    def _refusal(self, name: str) -> str | None:
        size = self._size
        if self.layout.by_tokens and name != "question_first":
            return "the sentences of a text have no ranking"
        if name == "question_first" and self.layout.with_documents:
            return "the function builds its own prompt"
        if name == "attention" and not hasattr(self.answerer, "attention_paid"):
            return "it needs a local model"
        if size < {"both_ends": 3, "fewest": 2 * _FEWEST + 2, "question_first": 1}.get(name, 2):
            return f"with {size} documents it would not differ from another candidate"
        return None

    @property
    def _size(self) -> int:
        return median_low(len(one.items) for one in self._ranked.values())

    def _plain_options(self, name: str) -> dict[str, Any]:
        options = {"fewer": {"keep": self._size // 2}, "fewest": {"keep": _FEWEST}, "question_first": {"lead": _LEAD}}
        return options.get(name, {})  # type: ignore[return-value]

    def practice(self, trials: Trials) -> list[Row]:
        """A sweep of the slots, for the curve."""
        own = {number: one for number in trials if (one := self._ranked[number]).others}
        if not own or all(self._refusal(name) for name in self.methods if name in ("reorder", "attention")):
            return []
        positions = min(self.layout.positions, median_low(one.others for one in own.values()) + 1)
        layout = replace(self.layout, task=replace(self.layout.task, distances=()), positions=positions)
        length = next(iter(self.run.settings["lengths"]), None)
        return [
            row
            for number, one in own.items()
            if one.others + 1 >= positions
            for row in layout.sweep(number, one.context, one.others, length)
        ]

    def made(self, practice: Sequence[Row]) -> dict[str, dict[str, Any] | str]:
        settings = {**self.run.settings, "positions": practice[-1]["slot"] + 1} if practice else {}
        curve = retrieval_curve(summarise(practice, settings)) if practice else None
        placing = {name: values.tolist() for name, values in curve._asdict().items()} if curve else {}

        def options(name: str) -> dict[str, Any] | str:
            if refusal := self._refusal(name):
                return refusal
            if name == "reorder":
                return placing or "the practice trials show no difference between positions, so it would keep the order"
            return placing if name == "attention" else self._plain_options(name)

        found = {name: options(name) for name in self.methods}
        if not isinstance(found.get("attention", ""), str) and isinstance(tried := self._attention([0]), str):
            found["attention"] = tried
        return found

    def _attention(self, numbers: Sequence[int]) -> list[list[float]] | str:
        cases = [(self._ranked[n].context.trial.question, self._ranked[n].items) for n in numbers]
        return self.answerer.attention_paid(cases)  # type: ignore[attr-defined, no-any-return]

    def prompts(self, trials: Trials, corrections: Corrections) -> list[Row]:
        saved = {
            row["document"]: row["ranks"] for row in self.run.measured.rows if "attention" in row.get("candidates", ())
        }
        unranked = [number for number in trials if number not in saved] if "attention" in corrections else []
        paid: dict[int, Any] = dict(zip(unranked, self._attention(unranked), strict=True)) if unranked else {}

        def ranks(name: str, number: int) -> list[int]:
            if name == "attention" and number in saved:
                return list(saved[number])
            return corrections[name].ranks(
                len(self._ranked[number].items), paid[number] if name == "attention" else None
            )

        rows = []
        for number, trial in trials.items():
            # Candidates that give the same prompt share one request.
            names = {(tuple(range(len(self._ranked[number].items))), ""): ["none"]}
            for name, correction in corrections.items():
                names.setdefault((tuple(ranks(name, number)), correction.lead(trial.question)), []).append(name)
            rows += [{**self._row(number, *change), "candidates": own} for change, own in names.items()]
        return rows

    def most_prompts(self, trials: Trials, *, proving: bool) -> list[Row]:
        usable, rows = [name for name in self.methods if not self._refusal(name)], []
        for number, trial in trials.items():
            whole, own = range(len(self._ranked[number].items)), []
            for options in map(self._plain_options, usable):
                lead = options.get("lead", "").replace("{question}", trial.question)
                own.append(self._row(number, whole[: options.get("keep")], lead))
            rows += [
                self._row(number, whole, ""),
                *sorted(own, key=lambda row: -row["token_count"])[: 1 if proving else None],
            ]
        return rows

    def _row(self, number: int, ranks: Sequence[int], lead: str) -> Row:
        one = self._ranked[number]
        place = ranks.index(one.rank) if one.rank in ranks else 0
        row = self.layout.in_order(number, one.context.trial, [one.items[rank] for rank in ranks], place, lead)
        return {
            **row,
            "length": next(iter(self.run.settings["lengths"]), None),
            "slot": place if one.rank in ranks else None,
            "rank": None if one.rank is None else one.rank + 1,
            "ranks": list(ranks),
            "simulated": one.simulated,
        }

    def judged(self, row: Row, others: Sequence[Row], trial: Trial, corrections: Corrections) -> Row:
        return {f"{name}/score": score_of(row) for name in row["candidates"]}
