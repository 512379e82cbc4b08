"""The step of `retrieve` and `fix` that turns documents into questions, once, and saves them with the result."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from posbias.accuracy.asking import Asker
from posbias.accuracy.authoring.author import REPLY_TOKENS, Author, Desk
from posbias.accuracy.authoring.drafts import REQUEST, Draft, blanked, drafts_of
from posbias.accuracy.budget import Load, total
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import Decoding, Reader, ReaderOptions
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.corpus.cutting import excerpts_of
from posbias.corpus.files import Reading
from posbias.corpus.records import read_records
from posbias.errors import InputError, function_name
from posbias.runs.run import Run
from posbias.runs.storage.atomic import write_text
from posbias.runs.storage.names import QUESTIONS, QUESTIONS_FILE
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.stats.bootstrap import ENOUGH_UNITS

_DRAFTS = 6
"""At most so many questions are tried for each one that is wanted."""
_PASSAGE_TOKENS = 100


@dataclass(frozen=True)
class Writer:
    """These are the options that say who writes the questions, as the caller gave them."""

    model: Any
    url: str | None
    key_env: str | None

    def check(self, *, has_documents: bool) -> None:
        if (self.model, self.url, self.key_env) != (None, None, None) and not has_documents:
            raise InputError("--writer is for --task qa on --data that has documents and no questions. Leave it out.")
        if (self.url and not isinstance(self.model, str)) or (self.key_env and not self.url):
            raise InputError("A server that writes the questions needs its model as --writer, and --writer-url.")
        if hasattr(self.model, "named_modules"):
            raise InputError("writer takes a model's name or folder, or a function from a prompt to a reply.")

    def options(self, reader: Reader) -> ReaderOptions | None:
        """A writer gets none of the reader's wording, and another model none of its keys. A function does not write."""
        own = replace(reader.options, system=None, max_new_tokens=None)
        if self.model is None:
            return own if reader.has_limit else None
        own = replace(own, template_options=None, extra_body=None, tokenizer=None, revision=None, correction=None)
        return replace(own, model=self.model, base_url=self.url, api_key_env=self.key_env, chat_template=True)

    def shown(self) -> dict[str, Any]:
        """Give the options for a command to show. An address may hold a secret, and is left for the user to fill in."""
        return {"writer": self.model, "writer_url": self.url and "URL", "writer_key_env": self.key_env and "NAME"}


@dataclass(frozen=True)
class Authoring:
    run: Run
    task: Task
    options: TaskOptions
    reader: Reader
    writer: Writer

    def rows(self, wanted: int) -> list[Row]:
        """Give about `wanted` questions as rows of `qa`. A resumed run has those that it saved."""
        run, options, model, task = self.run, self.options, self.writer.model, self.task
        items = max(task.lengths, default=0) // _PASSAGE_TOKENS or task.items or task.default_items or 0
        wanted = max(wanted, 2 * items)  # their passages are the distractors too
        excerpts = run.team.first(lambda: excerpts_of(options.data, options.encoding, options.column, run.warn))
        run.require(documents=fingerprint([{"passages": [list(excerpt[:2]) for excerpt in excerpts]}]))
        run.require(writer=function_name(model) if callable(model) else model and str(model))
        if count := run.recall("questions_written"):
            run.note(questions_written=count)
            return run.team.first(self._saved)
        drafts = list(islice(drafts_of(excerpts, options.seed), _DRAFTS * wanted))
        self._announce(drafts, wanted, len(excerpts))
        if run.is_dry:
            run.warn("The questions are not written yet, so the figures are for stand-ins, and leave out the writing.")
            return [draft.row() for draft in islice(filter(None, map(blanked, drafts, range(len(drafts)))), wanted)]
        rows = [draft.row() for draft in self._written(drafts, wanted)]
        run.note(questions_written=len(rows))
        run.team.first(lambda: self._save(rows))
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

    def _save(self, rows: Sequence[Row]) -> None:
        run = self.run
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        write_text(run.staging.amend(QUESTIONS) / QUESTIONS_FILE, lines)
        run.save(even_unchanged=True)
        where = f" They will be in {QUESTIONS}/{QUESTIONS_FILE} of the result." if run.persistent else ""
        run.tell(f"Kept {len(rows):,} model-labelled questions.{where}")

    def _saved(self) -> list[Row]:
        path = self.run.staging.keep(QUESTIONS, QUESTIONS_FILE) / QUESTIONS_FILE
        if not path.is_file():
            raise InputError(f"The saved run's questions are no longer in {path}. Put them back, or pass --overwrite.")
        return [record.value for record in read_records(path, Reading(self.run.warn, "utf-8"))]
