"""The step that gives a log without answers its references: each question's relevant passage, and the reply to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any

import numpy as np

from posbias.accuracy.asking import Asker
from posbias.accuracy.authoring.desk import REPLY_TOKENS, Desk
from posbias.accuracy.authoring.saving import save_questions, saved_questions
from posbias.accuracy.budget import Load
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial
from posbias.corpus.questions import ALSO_ANSWER, BY_REPLY, LABELLED_BY, QuestionRow, Unusable, questions_of
from posbias.errors import InputError
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.scoring.agreement import agrees, gist, stated
from posbias.scoring.similar import Ranker
from posbias.stats.bootstrap import ENOUGH_UNITS

_TRIES, _ROUND = 3, 24
"""At most so many rows are tried for each that is wanted, and they are asked in rounds of this size."""
_UNCLEAR = "it stays unclear which document answers the question"


@dataclass(frozen=True)
class Referencing:
    run: Run
    task: Task
    source: Source
    reader: Reader

    def questions(self, wanted: int) -> list[QuestionRow | Unusable]:
        """Give the log's first rows, about `wanted` of them with a reference. A resumed run has those that it saved."""
        run, source = self.run, self.source
        run.warn(
            "The rows have no answers, or too few, so this measures agreement and not accuracy. If a column has them, "
            "name it in --columns."
        )
        rows = questions_of(source.data, source.encoding, source.warn, source.tell, source.columns, is_log=True)
        tried = run.recall("log_rows")
        log = run.team.first(lambda: list(islice(rows, tried or _TRIES * wanted)))
        if tried:
            references = run.team.first(lambda: saved_questions(run))
        else:
            tried, references = self._found(log, wanted)
        texts = [[one.text, *map(str, one.documents)] for one in log[:tried] if isinstance(one, QuestionRow)]
        run.require(log=fingerprint([{"texts": texts}]))
        if not run.is_dry and not run.recall("log_rows"):
            run.note(log_rows=tried)
            run.team.first(lambda: save_questions(run, references, "questions with the model's own reply"))
        run.note(log_rows=tried)
        by_row = {row["row"]: row for row in references}
        return [_labelled(one, by_row.get(number)) for number, one in enumerate(log[:tried], 1)]

    def _found(self, log: Sequence[QuestionRow | Unusable], wanted: int) -> tuple[int, list[Row]]:
        """Give how many rows were tried, and the references of those that have one."""
        run, reader = self.run, self.reader
        usable = {number: one for number, one in enumerate(log, 1) if isinstance(one, QuestionRow)}
        prompts = {number: self._prompts(number, one) for number, one in usable.items()}
        run.tell(f"Up to {wanted:,} rows first get a reference. The trials are counted once those are known.")
        decoding = Decoding(reader.options.reply_limit or REPLY_TOKENS + reader.margin, reader.has_weights, 0)
        most = Load.of(prompt for own in prompts.values() for prompt in own)
        Asker(run, reader, decoding).purse.announce(most, Load(), at_most=True)
        if run.is_dry:
            run.warn("There are no references yet, so the figures are for stand-ins, and leave out their making.")
            return len(log), [
                _reference(n, one, one.documents[:1], "?", []) for n, one in islice(usable.items(), wanted)
            ]
        starts = dict(zip(prompts, accumulate(map(len, prompts.values()), initial=0), strict=False))
        numbers, kept, tried = list(usable), list[Row](), 0
        with run.aside("references") as side:
            desk = Desk(side, type(reader)(side, reader.options, replace(self.task, lengths=())))
            with desk.reader.opened():
                while numbers and len(kept) < wanted and not desk.is_spent:
                    size = min(_ROUND, wanted - len(kept))
                    batch, numbers = numbers[:size], numbers[size:]
                    replies = desk.answers({at: one for n in batch for at, one in enumerate(prompts[n], starts[n])})
                    for number in batch:
                        own = [replies.get(starts[number] + at) for at in range(len(prompts[number]))]
                        if desk.is_spent and None in own:
                            break
                        kept += filter(None, [_chosen(number, usable[number], own)])
                        tried = number
        reader.meter.charge(desk.reader.meter.spent)
        if len(kept) < min(ENOUGH_UNITS, len(usable)):
            raise InputError(
                f"Only {len(kept)} of {tried:,} rows get a clear reply from one of their documents. Add rows, try "
                "another model or --template, or raise any budget."
            )
        return tried if numbers or desk.is_spent else len(log), kept

    def _prompts(self, number: int, row: QuestionRow) -> list[Row]:
        """Give the prompt of each passage alone, and last that of all. A shuffle keeps the log's order from winning."""
        order = np.random.default_rng([self.source.seed, number]).permutation(len(row.documents))
        contexts = [[document] for document in row.documents] + [[row.documents[place] for place in order]]
        if row.marked or len(row.documents) == 1:
            contexts = [row.marked or row.documents]
        trial = Trial(row.text, ["?"], [], iter(()))
        return [self.task.in_order(number, trial, items, [0], self.reader.ruler) for items in contexts]


def _chosen(number: int, row: QuestionRow, replies: Sequence[str | None]) -> Row | None:
    """The relevant passage is the one whose reply is that to all passages, or else the one most like the question."""
    if len(replies) == 1:
        reply = replies[0] or ""
        return _reference(number, row, row.marked or row.documents, reply, []) if gist(reply, row.text) else None
    *alone, whole = (reply or "" for reply in replies)
    agreeing = [place for place, reply in enumerate(alone) if agrees(reply, whole, row.text)]
    ranker = Ranker(row.documents)
    best = ranker.ranked(row.text, agreeing)[0] if agreeing else ranker.clearly_best(row.text)
    if best is None or not gist(alone[best], row.text):
        return None
    others = [place for place, reply in enumerate(alone) if place != best and agrees(reply, alone[best], row.text)]
    # An answer that most passages give is the model's own knowledge, and so comes from none of them.
    return (
        None
        if len(others) > max(len(alone) / 2, 1)
        else _reference(number, row, [row.documents[best]], alone[best], others)
    )


def _reference(number: int, row: QuestionRow, relevant: Sequence[str], reply: str, others: list[int]) -> Row:
    originals = ((getattr(text, "original", text), text) for text in row.documents)
    return {
        "row": number,
        "question": row.text,
        "answers": [stated(reply, row.text)],
        "documents": [one if isinstance(one, str | dict) else str(text) for one, text in originals],
        "reference_contexts": list(map(str, relevant)),
        ALSO_ANSWER: others,
        LABELLED_BY: BY_REPLY,
    }


def _labelled(row: QuestionRow | Unusable, reference: Mapping[str, Any] | None) -> QuestionRow | Unusable:
    """The documents stay the log's own objects, which a pipeline is to get."""
    if isinstance(row, Unusable):
        return row
    if not reference:
        return Unusable(row.where, _UNCLEAR)
    relevant = [text for text in dict.fromkeys(row.documents) if text in reference["reference_contexts"]]
    fields = {**row.row, ALSO_ANSWER: reference[ALSO_ANSWER]}
    return replace(row, answers=reference["answers"], marked=row.marked or relevant, row=fields)
