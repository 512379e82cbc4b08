"""The three stages of a fix by prompt: measuring on practice trials, choosing on others, and proving on the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol, TypeAlias

from posbias.corrections.prompt import PROMPT_METHODS, PromptCorrection
from posbias.errors import InputError, PosbiasError
from posbias.fixing.splitting import split
from posbias.results import prompt_fix, replies
from posbias.results.scores import LOST, MOST_LOST
from posbias.retrieval.answerers import REPLY_FIELDS, Answerer
from posbias.retrieval.budget import announce, reply_budget
from posbias.retrieval.grading import Grader, is_rescoring
from posbias.retrieval.outcomes import forget, score
from posbias.retrieval.tasks.base import Material, Task, Trial
from posbias.runs.run import Run
from posbias.storage.names import CORRECTIONS
from posbias.storage.rows import Measured, Row

Trials: TypeAlias = Mapping[int, Trial]
"""By their numbers, which run on through all parts."""
Corrections: TypeAlias = Mapping[str, PromptCorrection]

_DECISIONS = {"practice": "tried", "validation": "chosen"}
"""The setting that each stage decides."""
_PRACTICE_SHARE, _FEWEST_QUESTIONS = 0.24, 20


class Changes(Protocol):
    """The changes that can be tried on one kind of task."""

    def practice(self, trials: Trials) -> list[Row]:
        """The prompts whose replies `made` needs."""

    def made(self, practice: Sequence[Row]) -> dict[str, dict[str, Any] | str]:
        """For each method, the options of its correction, or why it cannot be used."""

    def prompts(self, trials: Trials, corrections: Corrections) -> list[Row]:
        """All that must be asked to judge no change and each of the `corrections`."""

    def most_prompts(self, trials: Trials, *, proving: bool) -> list[Row]:
        """Prompts at least as many and as long as those, before the corrections are known."""

    def judged(self, row: Row, others: Sequence[Row], trial: Trial, corrections: Corrections) -> Row:
        """The `NAME/score` of each candidate that a scored row speaks for. `others` are all rows of its trial."""


def trials_of(task: Task, material: Material, count: int) -> dict[str, Trials]:
    counts = {"test": count, "validation": count, "practice": max(round(_PRACTICE_SHARE * count), 2)}
    found = split(task, material, counts, _FEWEST_QUESTIONS)
    parts = ("practice", "validation", "test")
    firsts = accumulate((len(found[part]) for part in parts), initial=0)
    return {part: dict(enumerate(found[part], first)) for part, first in zip(parts, firsts, strict=False)}


@dataclass
class Stages:
    """Each decision follows from the scored replies, so another scorer can change it, and with it the later prompts.

    Once a stage has led to a decision, its failed requests are not sent again.
    """

    run: Run
    changes: Changes
    trials: Mapping[str, Trials]
    answerer: Answerer
    grader: Grader
    _prompts: list[Row] = field(default_factory=list)
    _is_rechecked: bool = False

    @property
    def _rows(self) -> list[Row]:
        """Those of the stages so far. After them, the run may hold saved replies that are not placed yet."""
        return self.run.measured.rows[: len(self._prompts)]

    def plan(self, max_new_tokens: int | None) -> dict[str, Any]:
        """Settle the length of replies, and say what the whole fix can take."""
        run, changes = self.run, self.changes
        most = [
            *changes.practice(self.trials["practice"]),
            *changes.most_prompts(self.trials["validation"], proving=False),
            *changes.most_prompts(self.trials["test"], proving=True),
        ]
        reply_budget(run, self.answerer, most, max_new_tokens)
        answered = {row["document"] for row in run.measured.rows if "none/score" in row}
        closed = {part for part, decision in _DECISIONS.items() if decision in run.earlier}
        answered.update(number for part in closed for number in self.trials[part])
        answered -= {
            row["document"] for row in run.measured.rows if row.get("part") == "test" and row.get("ended") == "failed"
        }
        if is_rescoring(run):  # other decisions may then call for other prompts
            answered &= set(self.trials["practice"])
        return announce(run, [row for row in most if row["document"] not in answered], at_most=True)

    def __call__(self) -> dict[str, Any]:
        """The findings."""
        run = self.run
        self.grader.sources = {number: trial.row for part in self.trials.values() for number, trial in part.items()}
        practice = self._ask("practice", self.changes.practice(self.trials["practice"]))
        tried = run.settings["tried"] = self.changes.made(practice)
        corrections = {
            name: PromptCorrection(name, options, run.settings["model"])
            for name, options in tried.items()
            if not isinstance(options, str)
        }
        if not corrections:
            reasons = " ".join(f"{name} cannot be used, because {reason}." for name, reason in tried.items())
            raise InputError(f"There is nothing to try. {reasons} Choose another --method.")
        self._judge("validation", corrections)
        chosen = run.settings["chosen"] = prompt_fix.chosen_of(self._rows, run.settings)
        self._judge("test", {name: made for name, made in corrections.items() if name == chosen})
        run.measured = Measured(self._rows)
        findings = prompt_fix.summarise(run.measured.rows, run.settings)
        for name in tried:
            findings["candidates"][name]["does"] = PROMPT_METHODS[name]
        run.save(even_unchanged=True)
        run.team.first(lambda: self._save(corrections))
        return findings

    def _save(self, corrections: Corrections) -> None:
        folder = self.run.staging.new(CORRECTIONS)
        for name, correction in corrections.items():
            correction.save(folder / name)

    def _judge(self, part: str, corrections: Corrections) -> None:
        trials = self.trials[part]
        asked = self._ask(part, self.changes.prompts(trials, corrections))
        by_trial: dict[int, list[Row]] = {number: [] for number in trials}
        for row in asked:
            by_trial[row["document"]].append(row)
        rows = list(self.run.measured.rows)
        for row in asked:
            number = row["document"]
            rows[row["index"]] = {**row, **self.changes.judged(row, by_trial[number], trials[number], corrections)}
        self.run.measured = Measured(rows)

    def _ask(self, part: str, prompts: Sequence[Row]) -> list[Row]:
        """The scored rows of `prompts`."""
        is_open = _DECISIONS.get(part) not in self.run.earlier
        run, first, budget = self.run, len(self._prompts), self.run.settings["max_new_tokens"]
        self._prompts += [self.answerer.prepared({**prompt, "part": part}) for prompt in prompts]
        stop = len(self._prompts)
        run.measured = Measured(_placed(run.measured.rows, self._prompts, first))
        if not self._is_rechecked and any("reply" in row for row in self._rows[first:]):
            self.answerer.recheck(self._rows[first:])
            self._is_rechecked = True
        if is_open:
            forget(run, faults=True, first=first, stop=stop)
        if prompts:
            self.answerer.answer(self._prompts, budget)
        score(run, self.grader, first, stop)
        rows = self._rows[first:]
        if is_open:
            # A candidate whose own prompts fail is ruled out. Without the others, nothing can be judged.
            _check_replies([row for row in rows if part != "validation" or "none" in row.get("candidates", ["none"])])
        return rows


def _placed(rows: Sequence[Row], prompts: Sequence[Row], first: int) -> list[Row]:
    """From `first` on, a row for each prompt, with the saved reply to it if there is one. Other saved rows follow."""

    def key(row: Row) -> tuple[Any, ...]:
        tokens = row["tokens"].tobytes() if "tokens" in row else None
        return row["part"], row["document"], row["slot"], row["prompt"], tokens

    saved = {key(row): row for row in rows[first:] if "reply" in row}
    own = []
    for prompt in prompts[first:]:
        earlier = saved.pop(key(prompt), {})
        own.append({**prompt, **{name: earlier[name] for name in REPLY_FIELDS if name in earlier}})
    return [{**row, "index": index} for index, row in enumerate([*rows[:first], *own, *saved.values()])]


def _check_replies(rows: Sequence[Row]) -> None:
    """Stop before a decision is taken on replies that say nothing about position."""
    lost = [row for row in rows if row["outcome"] in LOST]
    if len(lost) > MOST_LOST * len(rows) or any(row["outcome"] == "prompt_cut" for row in rows):
        raise PosbiasError(f"Too many replies are missing to go on. {' '.join(replies.warnings(rows, []))}")
