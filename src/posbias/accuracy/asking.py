"""The one way in which `retrieve` and `fix` get their replies: each prompt that has none is asked, and then scored."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from posbias.accuracy.budget import Load, total
from posbias.accuracy.columns import PLAIN, Column, columns_in
from posbias.accuracy.grading import Grader, grader_of
from posbias.accuracy.purse import Purse
from posbias.accuracy.readers.base import REPLY_FIELDS, Decoding, Reader, ReaderOptions
from posbias.accuracy.readers.recheck import MOST_FIRST
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Source
from posbias.errors import InputError
from posbias.runs.run import Run
from posbias.schema import Row
from posbias.scoring.room import AT_LIMIT
from posbias.values import check_count

_LEAST_MARGIN = 16


def inputs_of(task: TaskOptions, reader: ReaderOptions, kind: type[Reader]) -> list[object]:
    """Give the options that may name a file or a folder."""
    model = reader.model if kind.has_weights else None
    files = task.data, task.tools, task.template, task.item_template
    return [model, reader.tokenizer, reader.correction, reader.system, *files]


def set_up(
    run: Run, task: Task, options: TaskOptions, scorer: str | Callable[..., float] | None, grading_model: str | None
) -> tuple[Task, Source, Grader]:
    """Give the task in the user's wording, what its trials are made from, and how its replies are scored."""
    task = task.worded(options, run.warn)
    run.require(template=task.wording.template, item_template=task.wording.item_template)
    run.require(distractors=options.distractors)
    source = task.source(options, run.warn, run.tell, has_own_scorer=scorer is not None or run.is_resumed)
    grader = grader_of(run, task, scorer, options.parser, grading_model)
    return grader.task, source, grader


@dataclass(frozen=True)
class Asker:
    run: Run
    reader: Reader
    decoding: Decoding

    def forget(self, indices: Collection[int], column: Column = PLAIN, *, failures: bool) -> None:
        """Drop the replies that ran into a lower limit than this run's, and if asked the `failures`."""
        gone, changed = set(map(column.key, REPLY_FIELDS)), []
        for row in (self.run.rows[index] for index in indices if index < len(self.run.rows)):
            own = column.read(row)
            if own.get("ended") == "failed" or own.get("prompt_cut"):
                is_due = failures
            else:
                is_due = own.get("ended") in AT_LIMIT and own.get("max_new_tokens", math.inf) < self.decoding.limit
            if is_due:  # its `status` stays, which tells a prompt that is rejected again from a server that broke
                changed.append({key: value for key, value in row.items() if key not in gone})
        if changed:
            self.run.rewrite(changed)

    @property
    def purse(self) -> Purse:
        return Purse(self.run, self.reader, self.decoding)

    def fits(self, prompt: Row) -> bool:
        room = self.reader.room([prompt])
        return room is None or _needed(self.reader, [prompt], self.decoding.limit) <= room

    def reaching(self, tokens: int) -> "Asker":
        """Give the asker for prompts of up to so many tokens, as far as they fit."""
        room = self.reader.room([{"token_count": tokens}])
        longest = tokens if room is None else min(tokens, tokens + room - self.decoding.limit)
        return replace(self, decoding=replace(self.decoding, longest=max(longest, self.decoding.longest)))

    def recheck(self, saved: Sequence[Row], seed: int, *, is_gate: bool = False) -> None:
        """Check that the `saved` replies still hold. If the budget forbids that, say so, and add none to them."""
        meter, answered = self.reader.meter, [row for row in saved if "reply" in row]
        sample = (Load(1, row["token_count"], row.get("server_reply_tokens") or 0) for row in answered[:MOST_FIRST])
        needed = total([*sample, Load(0, 0, max((row.get("max_new_tokens", 0) for row in answered), default=0))])
        if answered and not is_gate and not self.run.team.first(lambda: meter.allows(needed)):
            meter.is_frozen = True
            self.run.tell("The budget is spent, so nothing is asked. Raise --max-cost or --token-budget to go on.")
        else:
            self.reader.recheck(saved, seed, is_gate=is_gate)

    def ask(self, prompts: Mapping[int, Row], column: Column = PLAIN, *, label: str = "Asking") -> None:
        """Give the row of each prompt a reply in `column`, unless it has one. The reader must be `opened`.

        Only a plain column takes the prompt into the row. The questions of one context follow one another.
        """
        run = self.run
        prompts = dict(sorted(prompts.items(), key=lambda item: _turn(item[1])))
        if left := run.missing(prompts, column.key("reply")):
            known = {i: {**run.rows[i], **prompt} if i < len(run.rows) else prompt for i, prompt in prompts.items()}
            saved = prompts if column == PLAIN else {index: {} for index in prompts}
            with closing(self.reader.replies(known, left, self.decoding)) as replies:
                arrivals = ({index: column.written(reply) for index, reply in batch.items()} for batch in replies)
                run.collect(saved, arrivals, left=len(left), label=label, is_paid=not self.reader.has_weights)
        if reviewed := self.reader.reviewed([run.rows[index] for index in prompts]):
            run.rewrite(reviewed)

    def score(self, indices: Collection[int], grader: Grader, column: Column = PLAIN) -> list[Row]:
        """Give the scored rows of `column`. Only after scoring are secrets taken out of the replies."""
        rows = [{**PLAIN.read(self.run.rows[index]), **column.read(self.run.rows[index])} for index in indices]
        scored = list(map(self.reader.masked, grader.scored(rows, opened=self.reader.opens_reasoning)))
        if column == PLAIN:
            self.run.rewrite({**self.run.rows[row["index"]], **row} for row in scored)
        return scored


def asker_for(run: Run, reader: Reader, prompts: Sequence[Row], *, is_extended: bool) -> Asker:
    """Take the user's limit on replies, or else the saved one while it fits every answer, or else one that does."""
    least = _longest(reader, prompts, "answers", "labels")  # an option's label is answer enough
    longest = max(least, _longest(reader, prompts, "options"))
    room, given = reader.room(prompts), reader.options.reply_limit
    saved: int | None = run.recall("max_new_tokens") if run.rows else None
    was_fixed = bool(run.recall("max_new_tokens_given"))
    if given is not None:
        limit = check_count("--max-new-tokens", given)
    elif saved and (not is_extended or was_fixed or saved >= longest + _LEAST_MARGIN):
        limit = saved
    else:
        limit = longest + reader.margin
        limit = limit if room is None else min(limit, max(room, longest + _LEAST_MARGIN))
    if saved and limit < saved:  # longer replies cannot be cut to what they would have been
        run.require(max_new_tokens=limit)
    if room is not None and (needed := _needed(reader, prompts, limit)) > room:
        size = max(prompt["token_count"] for prompt in prompts)
        raise InputError(
            f"A prompt of {size:,} tokens and a reply of {needed:,} do not fit the {size + room:,} of {reader.name}. "
            "Lower --items, --length or --max-new-tokens."
        )
    if limit < least:
        run.warn(f"The longest answer has {least:,} tokens, and a reply may take {limit:,}. Raise --max-new-tokens.")
    decoding = Decoding(limit, given is not None or was_fixed, max(prompt["token_count"] for prompt in prompts))
    run.note(max_new_tokens=limit, max_new_tokens_given=decoding.is_fixed)
    run.mask_with(reader.masked)
    reader.meter.remember(total(_counted(row, column) for row in run.rows for column in (PLAIN, *columns_in(row))))
    return Asker(run, reader, decoding)


def _longest(reader: Reader, prompts: Sequence[Row], *fields: str) -> int:
    texts = {one for prompt in prompts for name in fields for one in prompt.get(name, ())}
    return max(map(reader.ruler.count, texts), default=0)


def _needed(reader: Reader, prompts: Sequence[Row], limit: int) -> int:
    """Give the room that the prompts need after them. The log-probability takes the whole of the first answer."""
    return max([limit, *map(reader.ruler.count, {answer for prompt in prompts for answer in prompt["answers"][:1]})])


def _counted(row: Row, column: Column) -> Load:
    read = row.get(column.key("server_tokens"))
    return Load(1, read, row.get(column.key("server_reply_tokens")) or 0) if read else Load()


def _turn(prompt: Row) -> tuple[int, int, int]:
    if "group" not in prompt:
        return prompt["document"], 0, 0
    return prompt["group"], prompt["length"] or 0, prompt["context"]
