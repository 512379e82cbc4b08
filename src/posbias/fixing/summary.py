"""The figures of a fix, from its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import compress
from typing import Any

import numpy as np

from posbias import registry
from posbias.accuracy import replies
from posbias.accuracy.figures import accuracy_figures, share
from posbias.accuracy.scores import LOST, Scores
from posbias.accuracy.tasks.base import Task
from posbias.fixing import choice
from posbias.fixing.candidates import NO_CHANGE, Candidate
from posbias.fixing.choice import Comparison, complete_trials
from posbias.fixing.schema import FixSummary, Harm, Side
from posbias.fixing.splits import TEST, VALIDATION
from posbias.schema import Plan, Row
from posbias.stats import estimates, paired
from posbias.stats.bootstrap import Bootstrap

_RANKS = {"1": (1, 1), "2 or 3": (2, 3), "4 or worse": (4, np.inf)}


@dataclass(frozen=True)
class Evidence:
    scores: Scores
    task: Task
    is_ranked: bool
    """Whether each question was asked once in its ranking, and not at every slot."""
    max_harm: float
    seed: int

    def comparison(self, split: str, candidate: Candidate) -> Comparison:
        kept = complete_trials(self.scores, split, candidate.name)
        before, after = (self.scores.table(split, name)[kept] for name in (NO_CHANGE.name, candidate.name))
        tokens = candidate.requests * float(self.scores.table(split, candidate.name, "token_count").mean())
        return Comparison(before, after, self._harm(split, candidate.name), tokens)

    def reasons(self, candidates: Sequence[Candidate]) -> dict[str, str | None]:
        """Give why the validation rules each candidate out, or None if it does not."""
        return {
            one.name: self._failure(one)
            or choice.ruled_out(self.comparison(VALIDATION, one), self.max_harm, len(candidates))
            for one in candidates
        }

    def summary(
        self, chosen: Candidate, candidates: Sequence[Candidate], reasons: Mapping[str, str | None]
    ) -> FixSummary:
        """`reasons` has every method, also those that could not be used."""
        proof, records = self.comparison(TEST, chosen), self.scores.records(TEST, NO_CHANGE.name)
        figures = {one.name: self._figures(one) for one in (NO_CHANGE, *candidates) if not self._failure(one)}
        asked = {
            row["index"]: row
            for split in (VALIDATION, TEST)
            for one in (*candidates, NO_CHANGE)
            for row in self.scores.records(split, one.name)
        }
        summary: FixSummary = {
            "kind": "fix",
            "profiles": {},
            "chosen": chosen.name,
            "trials": len(proof.before),
            "prompt_tokens": self.comparison(TEST, NO_CHANGE).tokens,
            "noun": self.task.noun,
            "before": self._side(TEST, NO_CHANGE.name, beside=chosen.name),
            "after": self._side(TEST, chosen.name, beside=chosen.name),
            "change": _change(proof),
            "harm": proof.harm,
            "cost": self._cost(TEST, chosen),
            "candidates": {NO_CHANGE.name: {**figures[NO_CHANGE.name], "ruled_out": None}},
            "warnings": replies.warnings(list(asked.values()), []),
        }
        for name, reason in reasons.items():
            summary["candidates"][name] = {**figures.get(name, {}), "does": registry.METHODS[name], "ruled_out": reason}
        if self.is_ranked:
            groups = self._groups(TEST, chosen.name)
            summary["ranks"] = [{"rank": rank, "trials": int(members.sum())} for rank, members in groups.items()]
            summary["simulated"] = any(row["simulated"] for row in records)
        elif labels := records[0].get("labels"):
            summary["labels"] = labels
        else:
            summary["positions"] = self.task.depths(records)
        return summary

    def _failure(self, candidate: Candidate) -> str | None:
        """Give why a candidate cannot be judged, if the server would not take its prompts."""
        if not choice.has_too_many_lost(own := self.scores.records(VALIDATION, candidate.name)):
            return None
        lost = [row for row in own if row["outcome"] in LOST]
        return f"{len(lost):,} of its {len(own):,} requests failed ({lost[0]['error'] or lost[0]['outcome']})"

    def _figures(self, candidate: Candidate) -> dict[str, Any]:
        one = self.comparison(VALIDATION, candidate)
        return {
            **self._side(VALIDATION, candidate.name, beside=candidate.name),
            "trials": len(one.after),
            "change": _change(one),
            "cost": self._cost(VALIDATION, candidate),
            **({"harm": one.harm} if one.harm else {}),
        }

    def _side(self, split: str, name: str, *, beside: str) -> Side:
        """It counts the trials that the candidate `beside` has too."""
        table = self.scores.table(split, name)[complete_trials(self.scores, split, beside)]
        if not self.is_ranked:
            return {**accuracy_figures(table), **self.task.pick_figures(self.scores.records(split, name), self.seed)}
        accuracy, intervals = zip(
            *(share(table[group, 0]) for group in self._groups(split, beside).values()), strict=True
        )
        overall, interval = share(table[:, 0])
        return {
            "accuracy": list(accuracy),
            "accuracy_interval": list(intervals),
            "overall": overall,
            "overall_interval": interval,
            "worst": min(accuracy),
        }

    def _groups(self, split: str, name: str) -> dict[str, Any]:
        """Group the complete trials by the rank that the relevant document had before any change."""
        records = compress(self.scores.records(split, NO_CHANGE.name), complete_trials(self.scores, split, name))
        ranks = np.array([row["rank"] or np.inf for row in records])
        groups = {label: (ranks >= best) & (ranks <= worst) for label, (best, worst) in _RANKS.items()}
        return {label: members for label, members in groups.items() if members.any()}

    def _cost(self, split: str, candidate: Candidate) -> dict[str, float]:
        tokens, unchanged = (self.comparison(split, one).tokens for one in (candidate, NO_CHANGE))
        return {"requests": candidate.requests, "tokens": tokens, "ratio": tokens / unchanged}

    def _harm(self, split: str, name: str) -> Harm | None:
        text, reading = f"{split} text", f"{split} reading"
        if not self.scores.records(text, name):
            return None
        bootstrap = Bootstrap(range(len(self.scores.records(text, name))), self.seed)
        was, loss, kl = (
            bootstrap.mean(self.scores.table(text, one, field)[:, 0])
            for one, field in ((NO_CHANGE.name, "loss"), (name, "loss"), (name, "kl"))
        )
        before, after = (self.scores.table(reading, one) for one in (NO_CHANGE.name, name))
        change, *interval = paired.overall_change(before, after)
        return {
            "loss_before": was[0],
            "loss": loss[0],
            "loss_change": loss[0] / was[0] - 1,
            "loss_change_interval": estimates.bounds(loss / was - 1),
            "kl": kl[0],
            "kl_interval": estimates.bounds(kl),
            "reading_before": before.mean(),
            "reading": after.mean(),
            "reading_change": change,
            "reading_change_interval": interval,
            "drift": _drift(*(self.scores.records(reading, one) for one in (NO_CHANGE.name, name))),
        }


def dry_summary(plan: Plan) -> FixSummary:
    return {"kind": "fix", "profiles": {}, "dry_run": True, "plan": plan, "warnings": []}


def _change(one: Comparison) -> dict[str, Any]:
    figures = estimates.bounded("overall", paired.overall_change(one.before, one.after))
    if one.before.shape[1] > 1:
        figures.update(estimates.bounded("worst", paired.worst_change(one.before, one.after)))
        figures.update(estimates.bounded("gap", paired.gap_change(one.before, one.after)))
    return figures


def _drift(before: Sequence[Row], after: Sequence[Row]) -> float:
    pairs = zip(before, after, strict=True)
    return 1 - float(np.mean([SequenceMatcher(None, a["reply"].split(), b["reply"].split()).ratio() for a, b in pairs]))
