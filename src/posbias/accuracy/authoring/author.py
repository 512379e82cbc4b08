"""Having questions written, and keeping those that need their passage and can be answered from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from posbias.accuracy.asking import Asker
from posbias.accuracy.authoring.drafts import REQUEST, Draft, answered, blanked, written
from posbias.accuracy.budget import Load
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.accuracy.scores import LOST, MOST_LOST
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Trial
from posbias.accuracy.tasks.wording import Wording
from posbias.errors import PosbiasError
from posbias.runs.run import Run
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.scoring.rules import words

REPLY_TOKENS = 16
"""A reply may take so many beyond its reader's margin."""
_BUDGET_SHARE = 0.25
"""The writer and the checks may each use so much of the budget."""
_FIRST_ROUND, _UNKNOWN = 48, "?"


@dataclass
class Desk:
    """A reader, and the run that keeps its replies."""

    run: Run
    reader: Reader
    is_spent: bool = False

    def answers(self, prompts: Mapping[int, Row]) -> dict[int, str]:
        """Give what follows any reasoning, for each prompt that the budget allows and whose request does not fail."""
        run, reader = self.run, self.reader
        limit = reader.options.reply_limit or REPLY_TOKENS + reader.margin
        rows = {index: reader.prepared(prompt) for index, prompt in prompts.items()}
        rows = {index: row for index, row in rows.items() if (room := reader.room([row])) is None or room >= limit}
        if not rows:
            return {}
        # Only a server's model may think without our knowing it, and so need more room.
        decoding = Decoding(limit, reader.has_weights, max(row["token_count"] for row in rows.values()), is_bare=True)
        asker, indices = Asker(run, reader, decoding), list(rows)
        run.mask_with(reader.masked)
        asker.forget(indices, failures=True)
        left = set(run.missing(rows, "reply"))
        loads = [Load.of([rows[index]]) if index in left else Load() for index in indices]

        def ask(start: int, stop: int) -> None:
            asker.ask({index: rows[index] for index in indices[start:stop]}, label=f"Asking ({run.kind})")

        with reader.meter.up_to(_BUDGET_SHARE, is_first_look=False):
            asked = [reader.masked(run.rows[index]) for index in indices[: asker.purse.in_steps(loads, ask)]]
        self.is_spent |= len(asked) < len(indices)
        lost = {row["index"]: row for row in asked if row["ended"] in LOST and not row.get("is_baseline")}
        if len(lost) > MOST_LOST * len(asked) + 1:
            cause = next(row.get("error") or row["ended"] for row in lost.values())
            raise PosbiasError(f"{len(lost):,} of {len(asked):,} requests for the {run.kind} failed ({cause}).")
        opened = reader.opens_reasoning
        return {row["index"]: answer_of(row["reply"], opened=opened) for row in asked if row["index"] not in lost}


@dataclass(frozen=True)
class Author:
    task: Task
    writer: Desk | None
    """Without one, every question has a blank."""
    checker: Desk

    def questions(self, drafts: Sequence[Draft], wanted: int) -> list[Draft]:
        """Go through the drafts in rounds, each as large as the yield so far makes necessary."""
        kept: dict[str, Draft] = {}
        done = 0
        while done < len(drafts) and len(kept) < wanted:
            size = max(round((wanted - len(kept)) * done / max(len(kept), 1)), _FIRST_ROUND)
            batch = dict(enumerate(drafts[done : done + min(size, 4 * max(done, _FIRST_ROUND))], done))
            for draft in self._checked(self._asking(batch)):
                kept.setdefault(draft.question.casefold(), draft)
            done += len(batch)
            if any(desk and desk.is_spent for desk in (self.writer, self.checker)):
                break
        return list(kept.values())[:wanted]

    def _asking(self, drafts: Mapping[int, Draft]) -> dict[int, Draft]:
        """Give the drafts with their questions. Where the writer's reply has none, a blank stands in."""
        replies = dict.fromkeys(drafts, "")
        if self.writer:
            task, reader = replace(self.task, wording=Wording(REQUEST)), self.writer.reader
            items = {number: [draft.item(whole=False)] for number, draft in drafts.items()}
            trials = {number: Trial("", [_UNKNOWN], list(own), iter(())) for number, own in items.items()}
            with reader.opened():
                replies = self.writer.answers(
                    {n: task.in_order(n, trials[n], items[n], [0], reader.ruler) for n in drafts}
                )
        asking = {n: written(drafts[n], reply) or blanked(drafts[n], n) for n, reply in replies.items()}
        return {number: draft for number, draft in asking.items() if draft}

    def _checked(self, drafts: Mapping[int, Draft]) -> list[Draft]:
        with self.checker.reader.opened():
            alone = self._replies(drafts, "alone", 0)
            labelled = {n: drafts[n] if drafts[n].answer else answered(drafts[n], reply) for n, reply in alone.items()}
            right = {number: draft for number, draft in labelled.items() if draft and _is_right(alone[number], draft)}
            without = self._replies(right, "no_item", 1)
        return [right[number] for number, reply in without.items() if not _is_right(reply, right[number])]

    def _replies(self, drafts: Mapping[int, Draft], baseline: str, place: int) -> dict[int, str]:
        """Each draft has two rows, of which this takes the one at `place`.

        A pipeline that raises an exception when it gets no documents has not answered without them.
        """
        reader, prompts = self.checker.reader, {}
        may_raise = {"is_baseline": True} if reader.builds_prompt and baseline == "no_item" else {}
        for number, draft in drafts.items():
            trial = Trial(draft.question, [draft.answer or _UNKNOWN], [draft.item()], iter(()))
            prompts[2 * number + place] = {**self.task.baselines(number, trial, reader.ruler)[baseline], **may_raise}
        return {index // 2: reply for index, reply in self.checker.answers(prompts).items()}


def _is_right(reply: str, draft: Draft) -> bool:
    return bool(words(reply, [str(draft.answer)], draft.question))
