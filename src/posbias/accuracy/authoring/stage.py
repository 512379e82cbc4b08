"""The step of `retrieve` and `fix` that turns documents into questions, once, and saves them with the result."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice

from posbias.accuracy.asking import Asker
from posbias.accuracy.authoring.author import Author
from posbias.accuracy.authoring.desk import REPLY_TOKENS, Desk
from posbias.accuracy.authoring.drafts import REQUEST, Draft, blanked, drafts_of
from posbias.accuracy.authoring.helper import Helper
from posbias.accuracy.authoring.saving import save_questions, saved_questions
from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.corpus.cutting import excerpts_of
from posbias.errors import InputError
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.stats.bootstrap import ENOUGH_UNITS

_DRAFTS = 6
"""At most so many questions are tried for each one that is wanted."""
_PASSAGE_TOKENS = 100


@dataclass(frozen=True)
class Authoring:
    run: Run
    task: Task
    options: TaskOptions
    reader: Reader
    writer: Helper

    def rows(self, wanted: int) -> list[Row]:
        """Give about `wanted` questions as rows of `qa`. A resumed run has those that it saved."""
        run, options, task = self.run, self.options, self.task
        items = max(task.lengths, default=0) // _PASSAGE_TOKENS or task.items or task.default_items or 0
        wanted = max(wanted, 2 * items)  # their passages are the distractors too
        excerpts = run.team.first(lambda: excerpts_of(options.data, options.encoding, options.column, run.warn))
        run.require(documents=fingerprint([{"passages": [list(excerpt[:2]) for excerpt in excerpts]}]))
        run.require(writer=self.writer.name)
        if count := run.recall("questions_written"):
            run.note(questions_written=count)
            return run.team.first(lambda: saved_questions(run))
        drafts = list(islice(drafts_of(excerpts, options.seed), _DRAFTS * wanted))
        self._announce(drafts, wanted, len(excerpts))
        if run.is_dry:
            run.warn("The questions are not written yet, so the figures are for stand-ins, and leave out the writing.")
            return [draft.row() for draft in islice(filter(None, map(blanked, drafts, range(len(drafts)))), wanted)]
        rows = [draft.row() for draft in self._written(drafts, wanted)]
        run.note(questions_written=len(rows))
        run.team.first(lambda: save_questions(run, rows, "model-labelled questions"))
        return rows

    def _announce(self, drafts: Sequence[Draft], wanted: int, passages: int) -> None:
        """Each draft takes a request to write it, one with its passage, and one without."""
        reader, wording = self.reader, self.task.wording
        around = reader.ruler.count_prompt(REQUEST) + 2 * reader.ruler.count_prompt(wording.template + 60 * " word")
        most = total(Load(3, around + 2 * reader.ruler.count(draft.item())) for draft in drafts)
        self.run.tell(
            f"The data has no questions, so up to {wanted:,} are written from its {passages:,} passages. The requests "
            "for that come first, and those of the trials are counted once the questions are known."
        )
        decoding = Decoding(REPLY_TOKENS + reader.margin, reader.has_weights, 0)
        Asker(self.run, reader, decoding).purse.announce(most, Load(), at_most=True)

    def _written(self, drafts: Sequence[Draft], wanted: int) -> list[Draft]:
        run, task, desks = self.run, replace(self.task, lengths=()), list[Desk]()
        plain = replace(self.options, template=None, item_template=None)
        try:
            with ExitStack() as stack:
                for name, options in (("checks", self.reader.options), ("writer", self.writer.options(self.reader))):
                    if options:
                        side = stack.enter_context(run.aside(name))
                        desks.append(Desk(side, reader_type(options, plain)(side, options, task)))
                if any(desk.reader.builds_prompt for desk in desks[1:]):
                    raise InputError("The function writer must take one prompt.")
                kept = Author(task, desks[1] if desks[1:] else None, desks[0]).questions(drafts, wanted)
        except InputError:
            if run.folder and not run.is_resumed and not any(desk.run.rows for desk in desks):
                run.staging.abandon()  # so that the mended command is not taken for another run
            raise
        if len(kept) < ENOUGH_UNITS:
            raise InputError(
                f"Only {len(kept)} of {len(drafts):,} questions that were tried can be answered with their passage and "
                "not without it. Add documents with names, numbers or dates, name a stronger --writer, or raise any "
                "budget."
            )
        self.reader.meter.charge(total(desk.reader.meter.spent for desk in desks))
        return kept
