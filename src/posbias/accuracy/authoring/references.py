"""The step that gives a log without answers its references: each question's relevant passage, and the reply to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import TypeAlias

import numpy as np

from posbias.accuracy.asking import Asker
from posbias.accuracy.authoring.desk import REPLY_TOKENS, Desk
from posbias.accuracy.authoring.saving import save_questions, saved_questions
from posbias.accuracy.budget import Load
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial
from posbias.corpus.questions import (
    ALSO_ANSWER,
    BOILERPLATE,
    BY_REPLY,
    LABELLED_BY,
    QuestionRow,
    Unusable,
    questions_of,
)
from posbias.errors import CannotResume, InputError
from posbias.runs.run import Run
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.scoring.agreement import agrees, boilerplate_of, gist, stated
from posbias.scoring.similar import Ranker
from posbias.stats.bootstrap import ENOUGH_UNITS
from posbias.stats.looks import FIRST_LOOK, Stop

Log: TypeAlias = Sequence[QuestionRow | Unusable]

_TRIES, _ROUND = 3, 24
"""At most so many rows are tried for each that is wanted, and they are asked in rounds of this size."""
_UNCLEAR = "it stays unclear which document answers the question"


@dataclass
class Referencing:
    run: Run
    task: Task
    source: Source
    reader: Reader
    _is_spent: bool = False

    def labelled(self, wanted: int) -> Source:
        """Give the source with the log's first rows, of which about `wanted` have a reference."""
        run, source, tried = self.run, self.source, self.run.recall("log_rows", 0)
        wanted = max(wanted, FIRST_LOOK)
        run.warn(
            "The rows have no answers, or too few, so this measures agreement and not accuracy. If a column has them, "
            "name it in --columns."
        )
        rows = questions_of(source.data, source.encoding, source.warn, source.tell, source.columns, is_log=True)
        most = max(tried, _TRIES * wanted)
        log = run.team.first(lambda: list(islice(rows, most + 1)))
        if tried and run.recall("log") != _digest(log[:tried]):
            raise CannotResume.because("The output folder holds another run: the rows of the log differ")
        references = run.team.first(lambda: saved_questions(run)) if tried else []
        run.note(log_rows=tried, log=_digest(log[:tried]))
        if len(references) < wanted and tried < len(log[:most]):
            tried = self._extend(references, log[:most], tried, wanted)
            run.note(log_rows=tried, log=_digest(log[:tried]))
            if not run.is_dry:
                run.team.first(lambda: save_questions(run, references, "questions with the model's own reply"))
        by_row = {row["row"]: row for row in references}
        end: Stop = "rows" if tried == len(log) else "budget" if self._is_spent else "limit"
        questions = [_labelled(one, by_row.get(number)) for number, one in enumerate(log[:tried], 1)]
        lenders = run.choose("lending_rows", lambda: len(references))
        return replace(source, questions=questions, lenders=lenders, end=end)

    def _extend(self, references: list[Row], log: Log, tried: int, wanted: int) -> int:
        """Add the references of further rows, and give how many rows have then been tried."""
        run, reader = self.run, self.reader
        usable = {number: one for number, one in enumerate(log[tried:], tried + 1) if isinstance(one, QuestionRow)}
        prompts = {number: self._prompts(number, one) for number, one in usable.items()}
        run.tell(f"Up to {wanted:,} rows first get a reference. The trials are counted once those are known.")
        decoding = Decoding(reader.options.reply_limit or REPLY_TOKENS + reader.margin, reader.has_weights, 0)
        most = Load.of(prompt for own in prompts.values() for prompt in own)
        Asker(run, reader, decoding).purse.announce(most, Load(), at_most=True)
        if run.is_dry:
            run.warn("References are still to be made, so the figures are for stand-ins, and leave out their making.")
            first = islice(usable.items(), wanted - len(references))
            references += (_reference(number, one, one.documents[:1], "?") for number, one in first)
            return references[-1]["row"] if references else len(log)
        starts = dict(zip(prompts, accumulate(map(len, prompts.values()), initial=0), strict=False))
        numbers, boilerplate = list(usable), references[0][BOILERPLATE] if references else None
        with run.aside(f"references-{tried}", "references") as side:
            options = replace(reader.options, meter=reader.meter)
            desk = Desk(side, type(reader)(side, options, replace(self.task, lengths=())))
            with desk.reader.opened():
                while numbers and len(references) < wanted and not desk.is_spent:
                    size = min(_ROUND, wanted - len(references))
                    batch, numbers = numbers[:size], numbers[size:]
                    replies = desk.answers({at: one for n in batch for at, one in enumerate(prompts[n], starts[n])})
                    by_row = {n: [replies.get(starts[n] + at) for at in range(len(prompts[n]))] for n in batch}
                    if boilerplate is None:
                        boilerplate = boilerplate_of({usable[n].text: own[-1] or "" for n, own in by_row.items()})
                    for number, own in by_row.items():
                        if desk.is_spent and None in own:
                            break
                        references += filter(None, [_chosen(number, usable[number], own, boilerplate)])
                        tried = number
        self._is_spent = desk.is_spent
        if len(references) < ENOUGH_UNITS and desk.is_spent:
            raise InputError(
                f"A quarter of the budget pays for only {len(references)} references. Raise --max-cost or "
                "--token-budget."
            )
        if len(references) < min(ENOUGH_UNITS, len(usable)):
            raise InputError(
                f"Only {len(references)} of {tried:,} rows get a clear reply from one of their documents. Add rows, or "
                "try another model or --template."
            )
        return tried if numbers or desk.is_spent else len(log)

    def _prompts(self, number: int, row: QuestionRow) -> list[Row]:
        """Give the prompt of each passage alone, and last that of all. A shuffle keeps the log's order from winning."""
        order = np.random.default_rng([self.source.seed, number]).permutation(len(row.documents))
        contexts = [[document] for document in row.documents] + [[row.documents[place] for place in order]]
        if row.marked or len(row.documents) == 1:
            contexts = [row.marked or row.documents]
        trial = Trial(row.text, ["?"], [], iter(()))
        return [self.task.in_order(number, trial, items, [0], self.reader.ruler) for items in contexts]


def _digest(log: Log) -> str:
    texts = [[one.text, *map(str, one.documents)] for one in log if isinstance(one, QuestionRow)]
    return fingerprint([{"texts": texts}])


def _chosen(number: int, row: QuestionRow, replies: Sequence[str | None], boilerplate: list[str]) -> Row | None:
    """The relevant passage is the one whose reply is that to all passages, or else the one most like the question."""
    *alone, whole = (reply or "" for reply in replies)
    if not alone:
        reference = _reference(number, row, row.marked or row.documents, whole)
        return {**reference, BOILERPLATE: boilerplate} if gist(whole, row.text) else None

    def agreeing(other: str) -> list[int]:
        return [place for place, reply in enumerate(alone) if agrees(reply, other, row.text, boilerplate)]

    # A reply that most passages give is the model's own knowledge, or a way to decline, and comes from none of them.
    most, ranker = max(len(alone) / 2, 1) + 1, Ranker(row.documents)
    found = agreeing(whole)
    best = ranker.ranked(row.text, found)[0] if 0 < len(found) <= most else ranker.clearly_best(row.text)
    if best is None or not 0 < len(same := agreeing(alone[best])) <= most:
        return None
    others = [place for place in same if place != best]
    return {
        **_reference(number, row, [row.documents[best]], alone[best]),
        ALSO_ANSWER: others,
        BOILERPLATE: boilerplate,
    }


def _reference(number: int, row: QuestionRow, relevant: Sequence[str], reply: str) -> Row:
    originals = ((getattr(text, "original", text), text) for text in row.documents)
    return {
        "row": number,
        "question": row.text,
        "answers": [stated(reply, row.text)],
        "documents": [one if isinstance(one, str | dict) else str(text) for one, text in originals],
        "reference_contexts": list(map(str, relevant)),
        ALSO_ANSWER: [],
        BOILERPLATE: [],
        LABELLED_BY: BY_REPLY,
    }


def _labelled(row: QuestionRow | Unusable, reference: Row | None) -> QuestionRow | Unusable:
    """The documents stay the log's own objects, which a pipeline is to get."""
    if isinstance(row, Unusable):
        return row
    if not reference:
        return Unusable(row.where, _UNCLEAR)
    relevant = [text for text in dict.fromkeys(row.documents) if text in reference["reference_contexts"]]
    fields = {**row.row, **{name: reference[name] for name in (ALSO_ANSWER, BOILERPLATE)}}
    return replace(row, answers=reference["answers"], marked=row.marked or relevant, row=fields)
