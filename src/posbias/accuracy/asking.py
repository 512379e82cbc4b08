"""The one way in which `retrieve` and `fix` get their replies: each prompt that has none is asked, and then scored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from posbias.accuracy.columns import PLAIN, Column
from posbias.accuracy.grading import Grader, grader_of
from posbias.accuracy.readers.base import REPLY_FIELDS, Decoding, Reader, ReaderOptions
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Source
from posbias.errors import InputError
from posbias.render.parts import plan_sentence
from posbias.runs.run import Run
from posbias.schema import Plan, Row
from posbias.scoring.room import AT_LIMIT, ROOM_TO_THINK
from posbias.values import check_count

_LEAST_MARGIN = 16


def inputs_of(task: TaskOptions, reader: ReaderOptions, kind: type[Reader]) -> list[object]:
    """Give the options that may name a file or a folder."""
    model = reader.model if kind.has_weights else None
    return [model, reader.tokenizer, reader.correction, reader.system, task.data, task.template, task.item_template]


def set_up(
    run: Run, task: Task, options: TaskOptions, scorer: str | Callable[..., float] | None
) -> tuple[Task, Source, Grader]:
    """Give the task in the user's wording, what its trials are made from, and how its replies are scored."""
    task = task.worded(options, run.warn)
    run.require(template=task.wording.template, item_template=task.wording.item_template)
    source = task.source(options, run.warn, run.tell, has_own_scorer=scorer is not None or run.is_resumed)
    return task, source, grader_of(run, task, scorer)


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
                is_due = own.get("ended") in AT_LIMIT and own["max_new_tokens"] < self.decoding.limit
            if is_due:  # its `status` stays, which tells a prompt that is rejected again from a server that broke
                changed.append({key: value for key, value in row.items() if key not in gone})
        if changed:
            self.run.rewrite(changed)

    def announce(self, left: Sequence[Row], *, at_most: bool = False) -> Plan:
        """Say what it takes to ask the prompts that are `left`."""
        plan: Plan = {
            "requests": len(left),
            "prompt_tokens": sum(prompt["token_count"] for prompt in left),
            "most_new_tokens": len(left) * self.decoding.limit,
            "estimated": self.reader.is_estimating,
        }
        if at_most:
            plan["at_most"] = True
        if self.reader.has_limit and not self.decoding.is_fixed:
            plan["most_room"] = ROOM_TO_THINK
        self.run.tell(plan_sentence(plan))
        return plan

    def ask(self, prompts: Mapping[int, Row], column: Column = PLAIN, *, label: str = "Asking") -> None:
        """Give the row of each prompt a reply in `column`, unless it has one. The reader must be `opened`."""
        run = self.run
        if left := run.missing(prompts, column.key("reply")):
            known = {i: {**run.rows[i], **prompt} if i < len(run.rows) else prompt for i, prompt in prompts.items()}
            with closing(self.reader.replies(known, left, self.decoding)) as replies:
                arrivals = ({index: column.written(reply) for index, reply in batch.items()} for batch in replies)
                run.collect(prompts, arrivals, left=len(left), label=label, is_paid=not self.reader.has_weights)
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
    answers = {one for prompt in prompts for name in ("answers", "labels", "options") for one in prompt.get(name, ())}
    longest, room, given = max(map(reader.ruler.count, answers)), reader.room(prompts), reader.options.reply_limit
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
    # The log-probability needs room for the whole of the first answer.
    needed = max(limit, *(len(prompt.get("answer_tokens", ())) for prompt in prompts))
    if room is not None and needed > room:
        size = max(prompt["token_count"] for prompt in prompts)
        raise InputError(
            f"A prompt of {size:,} tokens and a reply of {needed:,} do not fit the {size + room:,} of {reader.name}. "
            "Lower --items, --length or --max-new-tokens."
        )
    if limit < longest:
        run.warn(f"The longest answer has {longest:,} tokens, and a reply may take {limit:,}. Raise --max-new-tokens.")
    decoding = Decoding(limit, is_fixed=given is not None or was_fixed)
    run.note(max_new_tokens=limit, max_new_tokens_given=decoding.is_fixed)
    run.mask_with(reader.masked)
    return Asker(run, reader, decoding)
