"""The figures of a fix, from its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from posbias.accuracy import picks, replies
from posbias.accuracy.figures import accuracy_figures, share
from posbias.accuracy.scores import LOST, Scores, sampling_of, table_of
from posbias.accuracy.tasks.base import Task
from posbias.fixing import choice
from posbias.fixing.candidates import NO_CHANGE, Candidate
from posbias.fixing.choice import Comparison, Steadiness
from posbias.fixing.schema import SKILLS, FitPlan, FixSummary, Harm, Side
from posbias.fixing.splits import TEST, VALIDATION
from posbias.schema import Plan, Row
from posbias.stats import estimates, paired
from posbias.stats.bootstrap import Bootstrap
from posbias.stats.looks import Look
from posbias.stats.sampling import SIGNIFICANCE

_RANKS = {"1": (1, 1), "2 or 3": (2, 3), "4 or worse": (4, np.inf)}


@dataclass(frozen=True)
class Evidence:
    scores: Scores
    task: Task
    is_ranked: bool
    """Whether each question was asked once in its ranking, and not at every slot."""
    max_harm: float
    seed: int

    @property
    def _has_validation(self) -> bool:
        return bool(self.scores.records(VALIDATION, NO_CHANGE.name))

    def comparison(self, split: str, base: Candidate, other: Candidate, level: float = SIGNIFICANCE) -> Comparison:
        kept, records = self._complete(split, base.name, other.name), self.scores.records(split, base.name)
        before, after = (self.scores.table(split, one.name)[kept] for one in (base, other))
        was, now = (self._tokens(split, one, kept) for one in (base, other))
        comparison = Comparison(before, after, sampling_of(records, level).of(kept), now / was)
        if "pick" not in records[0]:
            return comparison
        sides = records, self.scores.records(split, other.name)
        steady = (picks.steadiness(rows)[kept, None] for rows in sides)
        change = paired.overall_change(next(steady), next(steady), comparison.sampling)
        decided = (table_of(rows, [row["pick"] is not None and not row.get("tie") for row in rows]) for rows in sides)
        shares = [table[kept, 0].mean(axis=1) for table in decided]
        order = Steadiness(change, shares[0], shares[1], bool(records[0]["answers"]), other.only_withholds)
        return replace(comparison, steadiness=order)

    def _complete(self, split: str, *names: str) -> NDArray[np.intp]:
        """Give the places of the trials that all these candidates were asked, without a failed request."""
        tables = [self.scores.table(split, name) for name in names]
        count = min(map(len, tables))
        return np.flatnonzero(np.isfinite(np.hstack([table[:count] for table in tables])).all(axis=1))

    def _tokens(self, split: str, candidate: Candidate, trials: NDArray[np.intp]) -> float:
        return candidate.requests * float(self.scores.table(split, candidate.name, "token_count")[trials].mean())

    def ruled_out(self, candidate: Candidate) -> str | None:
        """Give why the validation keeps a candidate from its proof, whatever its rank."""
        reason = self._failure(candidate) or choice.too_harmful(self.harm(VALIDATION, candidate.name), self.max_harm)
        if reason or not self._has_validation:
            return reason
        order = (comparison := self.comparison(VALIDATION, NO_CHANGE, candidate)).steadiness
        return choice.decides_little(comparison) if order and order.is_shown_to_decide_little(SIGNIFICANCE) else None

    def rejected(self, candidate: Candidate, look: Look) -> str | None:
        proof = self.comparison(TEST, NO_CHANGE, candidate, look.level)
        return choice.rejected(proof, self.harm(TEST, candidate.name), self.max_harm)

    def summary(self, chosen: Candidate, candidates: Sequence[Candidate], looks: Mapping[str, Look]) -> FixSummary:
        """`looks` has the last of each proof. If no candidate is chosen, the figures are those of the longest."""
        look = looks.get(chosen.name) or max(looks.values(), key=lambda one: one.trials)
        proof, everyone = self.comparison(TEST, NO_CHANGE, chosen, look.level), (*candidates, NO_CHANGE)
        records, kept = self.scores.records(TEST, NO_CHANGE.name), self._complete(TEST, NO_CHANGE.name, chosen.name)
        asked = {
            row["index"]: row
            for split in (VALIDATION, TEST)
            for one in everyone
            for row in self.scores.records(split, one.name)
        }
        summary: FixSummary = {
            "kind": "fix",
            "profiles": {},
            "chosen": chosen.name,
            "trials": len(kept),
            "stopped": look.stopped,
            "level": look.level,
            "prompt_tokens": self._tokens(TEST, NO_CHANGE, kept),
            "noun": self.task.noun,
            "before": self._side(TEST, NO_CHANGE.name, kept, look.level),
            "after": self._side(TEST, chosen.name, kept, look.level),
            "change": _change(proof),
            "as_good": chosen is not NO_CHANGE and choice.finding(proof) == "as good",
            "steadier": chosen is not NO_CHANGE and choice.finding(proof) == "steadier",
            "harm": self.harm(TEST, chosen.name),
            "cost": self._cost(TEST, chosen),
            "has_validation": self._has_validation,
            "candidates": {
                one.name: self._figures(one, looks, look.level) for one in everyone if not self._failure(one)
            },
            "warnings": replies.warnings(list(asked.values()), []),
        }
        if not records[0]["answers"] or self.task.measure == "agreement":
            summary["measure"] = "agreement"
        if self.is_ranked:
            groups = self._by_rank(TEST, kept)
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

    def _figures(self, candidate: Candidate, looks: Mapping[str, Look], proof_level: float) -> dict[str, Any]:
        split, level = (VALIDATION, SIGNIFICANCE) if self._has_validation else (TEST, proof_level)
        kept = self._complete(split, NO_CHANGE.name, candidate.name)
        figures: dict[str, Any] = {
            **self._side(split, candidate.name, kept, level),
            "trials": len(kept),
            "change": _change(self.comparison(split, NO_CHANGE, candidate, level)),
            "cost": self._cost(split, candidate),
        }
        if harm := self.harm(split, candidate.name):
            figures["harm"] = harm
        if candidate is not NO_CHANGE and (look := looks.get(candidate.name)):
            proof = self.comparison(TEST, NO_CHANGE, candidate, look.level)
            figures["proof"] = {**look._asdict(), "trials": len(proof.after), "change": _change(proof)}
            if harm := self.harm(TEST, candidate.name):
                figures["proof"]["harm"] = harm
        return figures

    def _side(self, split: str, name: str, trials: NDArray[np.intp], level: float) -> Side:
        table, records = self.scores.table(split, name)[trials], self.scores.records(split, name)
        if not self.is_ranked:
            figures = accuracy_figures(table, sampling_of(records, level).of(trials))
            return {**figures, **self.task.pick_figures(records, self.seed, level)}
        shares = (share(table[group, 0], level) for group in self._by_rank(split, trials).values())
        accuracy, intervals = zip(*shares, strict=True)
        overall, interval = share(table[:, 0], level)
        return {
            "accuracy": list(accuracy),
            "accuracy_interval": list(intervals),
            "overall": overall,
            "overall_interval": interval,
            "worst": min(accuracy),
        }

    def _by_rank(self, split: str, trials: NDArray[np.intp]) -> dict[str, Any]:
        """Group the trials by the rank that the relevant document had before any change."""
        ranks = np.array([row["rank"] or np.inf for row in self.scores.records(split, NO_CHANGE.name)])[trials]
        groups = {label: (ranks >= best) & (ranks <= worst) for label, (best, worst) in _RANKS.items()}
        return {label: members for label, members in groups.items() if members.any()}

    def _cost(self, split: str, candidate: Candidate) -> dict[str, float]:
        kept = self._complete(split, NO_CHANGE.name, candidate.name)
        tokens, unchanged = (self._tokens(split, one, kept) for one in (candidate, NO_CHANGE))
        return {"requests": candidate.requests, "tokens": tokens, "ratio": tokens / unchanged}

    def harm(self, split: str, name: str) -> Harm | None:
        text = f"{split} text"
        if not self.scores.records(text, name):
            return None
        bootstrap = Bootstrap(range(len(self.scores.records(text, name))), self.seed)
        was, loss, kl = (
            bootstrap.mean(self.scores.table(text, one, field)[:, 0])
            for one, field in ((NO_CHANGE.name, "loss"), (name, "loss"), (name, "kl"))
        )
        figures: dict[str, Any] = {
            "loss_before": was[0],
            "loss": loss[0],
            "loss_change": loss[0] / was[0] - 1,
            "loss_change_interval": estimates.bounds(loss / was - 1),
            "kl": kl[0],
            "kl_interval": estimates.bounds(kl),
            "drift": _drift(*(self.scores.records(f"{split} reading", one) for one in (NO_CHANGE.name, name))),
        }
        for skill in (skill for skill in SKILLS if self.scores.records(f"{split} {skill}", name)):
            before, after = (self.scores.table(f"{split} {skill}", one) for one in (NO_CHANGE.name, name))
            figures.update({f"{skill}_before": before.mean(), skill: after.mean()})
            figures.update(estimates.bounded(f"{skill}_change", paired.overall_change(before, after)))
        return cast(Harm, figures)


def dry_summary(plan: Plan, fit: FitPlan | None) -> FixSummary:
    summary: FixSummary = {"kind": "fix", "profiles": {}, "dry_run": True, "plan": plan, "warnings": []}
    return {**summary, "fit": fit} if fit else summary


def _change(one: Comparison) -> dict[str, Any]:
    figures = estimates.bounded("overall", one.change)
    if one.steadiness:
        figures.update(estimates.bounded("steady", one.steadiness.change))
    if one.before.shape[1] > 1:
        figures.update(estimates.bounded("worst", paired.worst_change(one.before, one.after, one.sampling)))
        figures.update(estimates.bounded("gap", paired.gap_change(one.before, one.after, one.sampling)))
    return figures


def _drift(before: Sequence[Row], after: Sequence[Row]) -> float:
    pairs = zip(before, after, strict=True)
    return 1 - float(np.mean([SequenceMatcher(None, a["reply"].split(), b["reply"].split()).ratio() for a, b in pairs]))
