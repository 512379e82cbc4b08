"""A task owns its options, its trials, its prompts, its scoring and its figures. No other code asks for its kind."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from posbias.accuracy.counting import Ruler
from posbias.accuracy.figures import GAP_WORTH_KNOWING, trial_scores
from posbias.accuracy.schema import Picks, TaskFigures
from posbias.accuracy.scores import sampling_of, table_of
from posbias.accuracy.tasks.context import Context, prompt_row
from posbias.accuracy.tasks.dialogue import Spoken
from posbias.accuracy.tasks.groups import shared_prompts, stand_in
from posbias.accuracy.tasks.templates import TextOrFile, check_fields, fields_in, read_item_template, read_template
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.files import Warn, check_encoding
from posbias.corpus.roles import check_columns
from posbias.corpus.sources import Data, describe
from posbias.errors import InputError
from posbias.schema import Row
from posbias.scoring.copies import without_copies
from posbias.scoring.picks.parser import Parser
from posbias.scoring.reasoning import answer_of
from posbias.scoring.rules import RULES, Scorer, contains_value, exact, names_code, words
from posbias.scoring.statement import statement_of
from posbias.stats.regions import ratio
from posbias.stats.slots import gap_interval, p_value
from posbias.values import check_count, check_length, listed

Rule: TypeAlias = str | Callable[[str, Row], float]
"""It is the name of a built-in scorer, or a function from an answer and its row to a score."""

_MOST_ITEMS, _MOST_TOKENS = 1_000_000, 10_000_000


@dataclass(frozen=True)
class TaskOptions:
    """These are the options of `retrieve` and `fix` that make the prompts, as the caller gave them."""

    task: str
    data: Data
    tools: Data
    column: str | None
    columns: str | Mapping[str, str] | None
    labels: str | Sequence[str | int] | None
    encoding: str | None
    positions: int
    items: int | None
    length: int | str | Sequence[int | str] | None
    hops: int | None
    distances: str | Sequence[float] | None
    distractors: str
    template: TextOrFile | None
    item_template: TextOrFile | None
    parser: str | Callable[[str], object] | None
    seed: int
    holds: str = "questions"
    """This is what a look into the data has found: `questions`, `documents`, a `log` or its `references`."""


@dataclass(frozen=True)
class Task:
    """The answer is in one item, which moves through the prompt while all else stays."""

    trials: Callable[[Source], Trials]
    wording: Wording
    study: Scorer = contains_value
    """This is the rule of the paper for this task."""
    default_items: int | None = None
    default_length: int | None = None
    noun: str = "item"
    """A report calls an item so."""
    roles: Sequence[str] = ()
    """`--columns` can name these."""
    fields: Sequence[str] | None = ("text",)
    """An item template can name these. It is None if that depends on the data."""
    rivals: Callable[[Row], Collection[str]] | None = None
    """If the answer is a code, this gives those in a prompt that could be taken for it. A right reply names none."""
    by_text: bool = False
    """Whether a reply can pick an item by its text, and not only by its label."""

    has_documents: bool = False
    """Whether its items are documents, from which questions can be written, and which BM25 can rank."""

    parser: Parser | None = None
    """With this, the user's own rule says what a reply picks."""

    # `sized` sets these from the options.
    positions: int = 5
    items: int | None = None
    lengths: Sequence[int] = ()

    rules: ClassVar[Sequence[str]] = RULES
    """These are the built-in scorers, with the default first."""
    correctable: ClassVar[Sequence[str]] = ("weights", "documents")
    """A fix can change these, and by default tries the first that it can."""
    measure: ClassVar[str] = "accuracy"
    has_free_replies: ClassVar[bool] = True
    """Whether a model could grade its replies."""
    is_ranked: ClassVar[bool] = True
    """Whether a retriever would rank the items, so that they can be cut or reordered."""
    has_log_probability: ClassVar[bool] = True
    """Whether a right reply can begin with the answer."""
    has_influence: ClassVar[bool] = True
    """Whether the influence on the answer says anything about the item's place."""

    def sized(self, options: TaskOptions) -> Self:
        """Check the options that set the size of the prompts, and give the task with them."""
        if options.hops is not None or options.distances is not None:
            raise InputError("--hops and --distances are for --task chain. Leave them out, or change the task.")
        if (options.labels is not None or options.parser is not None) and "options" not in self.correctable:
            raise InputError(
                "--labels and --parser are for the tasks choice and judge. Leave them out, or change the task."
            )
        if options.tools is not None and "tools" not in self.correctable:
            raise InputError("--tools is for --task tools. Leave it out, or change the task.")
        wanted = self.default_length if options.length is None and options.items is None else options.length
        lengths = list(dict.fromkeys(check_length("--length", one, _MOST_TOKENS) for one in listed(wanted)))
        if lengths and options.items is not None:
            raise InputError("--items and --length both set the size of a prompt. Choose one.")
        items = None if options.items is None else check_count("--items", options.items, 2, _MOST_ITEMS)
        return replace(self, positions=check_count("--positions", options.positions, 2), items=items, lengths=lengths)

    def settings(self, options: TaskOptions) -> dict[str, Any]:
        return {
            "task": options.task,
            "data": None if options.data is None else describe(options.data),
            "columns": check_columns(options.columns, self.roles) or None,
            "items": self.items,
            "lengths": list(self.lengths),
            "seed": check_count("--seed", options.seed, least=0),
        }

    def worded(self, options: TaskOptions, warn: Warn) -> Self:
        """Give the task with the user's templates."""
        wording = self.wording
        if isinstance(wording, Spoken) and (options.template, options.item_template) != (None, None):
            raise InputError(f"--task {options.task} sends real messages. Leave out the template, and use --system.")
        if options.template is not None:
            wording = replace(wording, template=read_template(options.template, warn))
        if options.item_template is not None:
            wording = replace(wording, item_template=read_item_template(options.item_template, warn), label="")
            if self.fields:
                check_fields(fields_in(wording.item_template), self.fields)
        return replace(self, wording=wording)

    def parsing(self, parser: object) -> Self:
        return self if parser is None else replace(self, parser=Parser.of(parser))

    def source(self, options: TaskOptions, warn: Warn, tell: Warn, *, has_own_scorer: bool) -> Source:
        return Source(
            options.data,
            options.seed,
            warn,
            tell,
            options.column,
            check_encoding(options.encoding),
            columns=check_columns(options.columns, self.roles),
            fields=fields_in(self.wording.item_template),
            items=self.items,
            distractors=options.distractors,
            tools=options.tools,
            has_own_scorer=has_own_scorer,
        )

    def slots(self, trial: Trial) -> int:
        """Give the number of slots, which for some tasks only the data shows."""
        return self.positions

    def question_key(self, trial: Trial) -> tuple[str, ...]:
        """Give what two trials of the same question share."""
        return trial.question, *trial.answers

    def comparable(self, trials: Iterator[Trial], least: int, warn: Warn) -> Iterator[Trial]:
        """Give trials that a fix can judge in one way. It needs at `least` so many."""
        return trials

    def prompts(self, number: int, trial: Trial, ruler: Ruler) -> Iterator[Row]:
        """Give a trial's prompt for each cell."""
        context = Context(self.wording, trial, ruler)
        lengths: Sequence[int | None] = self.lengths or [None]
        for length in lengths:
            shared = self._shared_sweep(number, trial, ruler, length)
            for row in shared or self.cells(number, context, self.distractors_in(context, number, length)):
                yield {**row, "length": length}

    def _shared_sweep(self, number: int, trial: Trial, ruler: Ruler, length: int | None) -> list[Row]:
        """Give no prompts if the trial has no group, or if too few distractors suit all of its members."""
        if not (seat := trial.seat):
            return []
        whole = stand_in(seat, ruler)
        others = self._items_for(trial) - 1
        if length is not None:
            try:  # an item that moves can merge with its new neighbour into one token more
                others = Context(self.wording, whole, ruler).fill(length - self.positions)
            except InputError:
                return []
        items = [*whole.relevant, *islice(whole.others(), others)]
        if len(items) < max(others + 1, self.positions):
            return []
        return list(shared_prompts(number, trial, items, self.places(range(len(items))), self.wording, ruler))

    def baselines(self, number: int, trial: Trial, ruler: Ruler) -> dict[str, Row]:
        """Give the prompts with the relevant items `alone`, and with `no_item` at all."""
        alone = self.in_order(number, trial, trial.relevant, range(len(trial.relevant)), ruler)
        text, at = self.wording.text(trial.question, []), len(self.wording.frame(trial.question)[0])
        empty = prompt_row(number, trial, [], 0, (text, [at, at]), (0, 0, ruler.count_prompt(text)))
        more = {"relevant": len(trial.relevant)} if len(trial.relevant) > 1 else {}
        return {"alone": {**alone, **more, "slot": 0}, "no_item": {**empty, "slot": 0}}

    def cells(self, number: int, context: Context, others: int) -> Iterator[Row]:
        """Give the prompts of one length, which has so many distractors."""
        return self.sweep(number, context, others)

    def sweep(self, number: int, context: Context, others: int, between: int = 0) -> Iterator[Row]:
        """Give the prompt for each slot. `between` of the distractors stay among the relevant items."""
        if others - between + 1 < self.positions:
            relevant, more = (
                len(context.trial.relevant),
                f", with {between} of them between the facts" if between else "",
            )
            raise InputError(
                f"{self.positions} positions need {self.positions - 1 + relevant + between} items{more}, and trial "
                f"{number + 1} has {others + relevant}. Lower --positions, or raise --items or --length."
            )
        for slot, place in enumerate(self.places(context.tokens_before[: others - between + 1])):
            yield {**context.prompt(number, others, place, between), "slot": slot}

    def places(self, tokens_before: Sequence[int]) -> list[int]:
        """Give how many distractors come before the relevant item in each slot."""
        return [round(slot * (len(tokens_before) - 1) / (self.positions - 1)) for slot in range(self.positions)]

    def _items_for(self, trial: Trial) -> int:
        """Give how many items its prompts have, unless a length decides. A row with too few documents gets more."""
        least = self.positions - 1 + len(trial.relevant) if self.has_documents else 0
        return self.items or max(trial.own_items or self.default_items or 0, least)

    def distractors_in(self, context: Context, number: int, length: int | None) -> int:
        if length is not None:
            return context.fill(length)
        relevant = len(context.trial.relevant)
        wanted = max(self._items_for(context.trial) - relevant, 0)
        if (others := context.take(wanted)) < wanted:
            raise InputError(
                f"Trial {number + 1} has only {others + relevant} items to use. Lower --items, or add data."
            )
        return others

    def in_order(
        self, number: int, trial: Trial, items: Sequence[str], places: Sequence[int], ruler: Ruler, lead: str = ""
    ) -> Row:
        """Give the prompt with just these items, of which those at `places` are relevant. `lead` goes before them."""
        text, span = self.wording.marked(trial.question, items, places, lead)
        start = ruler.before + ruler.count(text[: span[0]].rstrip(" "))
        tokens = start, start + max(ruler.count(text[slice(*span)]), 1), ruler.count_prompt(text)
        return prompt_row(number, trial, items, places[0], (text, span), tokens)

    def blocks(self, trial: Trial) -> list[list[str]]:
        """Give the relevant items, in the groups that stay together when a fit shuffles a context."""
        return [trial.relevant]

    def ungraded(self) -> Row:
        """Give the values of a row whose reply cannot be graded."""
        return {"score": None, "reasoned": False, "right_by": None}

    def side_by_side(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Give the rows as `graded` is to see them, with anything that only the other replies of a trial show."""
        return rows

    def graded(self, answer: str, row: Row, rule: Rule, *, is_unfinished: bool) -> Row:
        """Give the `outcome` and the `score` of a reply's answer, and as `right_by` the rules that accept it."""
        right_by = [name for name in self.rules if self._accepts(name, answer, row)]
        score = float(rule in right_by) if isinstance(rule, str) else rule(answer, row)
        is_cut_off = is_unfinished and not score and not statement_of(answer).is_complete
        return {**(unanswered(row, "cut_off") if is_cut_off else by_score(score)), "right_by": right_by}

    def _accepts(self, rule: str, answer: str, row: Row) -> bool:
        if rule != "words":
            return bool((exact if rule == "exact" else self.study)(answer, row["answers"]))
        answer = without_copies(answer, row, may_run_on=row.get("may_run_on", False))
        if self.rivals:
            return names_code(answer, row["answers"], self.rivals(row))
        return words(answer, row["answers"], row["question"])

    def has_answered(self, answer: str, prompt: Row, *, is_chat: bool) -> bool:
        """Say whether a reply that was cut needs no more room. A chat model would have stopped by itself."""
        return words(answer, prompt["answers"]) or (not is_chat and statement_of(answer).is_complete)

    def is_roughly_right(self, row: Row) -> bool:
        """This serves checks that must not depend on the run's scorer, which may be slow or paid for."""
        return words(answer_of(row["reply"]), row["answers"])

    def depths(self, rows: Sequence[Row]) -> list[float]:
        """Give the mean depth of each slot, from 0 for the first to 1 for the last."""
        return self._depths(rows, "place")

    def _depths(self, rows: Sequence[Row], field: str) -> list[float]:
        table = table_of(rows, [row[field] for row in rows])
        offsets = table - table[..., :1]
        return list(np.nan_to_num(ratio(offsets, offsets[..., -1:])).mean(axis=(0, 1)))

    def slot_labels(self, trial: Trial) -> list[str]:
        """Give the names by which a reply can pick a slot, if it does."""
        return []

    def is_readable(self, rows: Sequence[Row]) -> bool:
        """Say whether enough of these scored replies can be understood for further trials to be of use."""
        return True

    def is_clear(self, rows: Sequence[Row], seed: int, level: float) -> bool:
        """Say whether these scored rows show an effect of the position, or rule out any that is worth knowing."""
        scores, sampling = trial_scores(rows), sampling_of(rows, level)
        return gap_interval(scores, sampling)[1] < GAP_WORTH_KNOWING or p_value(scores, seed, sampling) <= level

    def pick_figures(self, rows: Sequence[Row], seed: int, level: float) -> Picks:
        return {}

    def figures(self, rows: Sequence[Row], seed: int, level: float) -> TaskFigures:
        """Give what the summary of `retrieve` has beyond the accuracy of each slot."""
        return {}


def unanswered(row: Row, outcome: str) -> Row:
    return {"outcome": outcome, "score": 0.0 if row["answers"] else None, "right_by": []}


def by_score(score: float) -> Row:
    return {"outcome": "correct" if score >= 0.5 else "wrong", "score": score}
