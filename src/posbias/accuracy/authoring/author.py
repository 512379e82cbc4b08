"""Having questions written, and keeping those that need their passage and can be answered from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from posbias.accuracy.authoring.desk import Desk
from posbias.accuracy.authoring.drafts import REQUEST, Draft, answered, blanked, written
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Trial
from posbias.accuracy.tasks.wording import Wording
from posbias.scoring.rules import words

_FIRST_ROUND, _UNKNOWN = 48, "?"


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
