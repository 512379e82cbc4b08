"""Having a model say whether a reply gives the reference's answer. It never sees the context, and so not the slot."""

import re
from collections.abc import Sequence
from dataclasses import replace

from posbias.accuracy.authoring.desk import REPLY_TOKENS, Desk
from posbias.accuracy.authoring.helper import Helper
from posbias.accuracy.authoring.saving import save_rows, saved_rows
from posbias.accuracy.budget import Load
from posbias.accuracy.readers import reader_type
from posbias.accuracy.readers.base import Reader
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.cells import whole_characters
from posbias.errors import InputError, brief
from posbias.runs.run import Run
from posbias.runs.storage.names import GRADES
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.scoring.agreement import without_citations

_REQUEST = (
    "Question: {question}\n\n{context}\n\nDoes the reply give the same answer to the question as the reference? Other "
    "wording and further details do not matter. Answer yes or no."
)
_VERDICT = r"(yes|no|correct|incorrect|true|false)\b(?! (?!it|the|they|this|because|since)\w)"
_VERDICTS = re.compile(
    rf"\A\W{{0,4}}{_VERDICT}|(?:[.,:\n]|\bso|\bmy (?:final )?answer is)[\s*\"']{{0,4}}{_VERDICT}\W*\Z", re.IGNORECASE
)
"""It opens the reply or ends it. In between, a yes or a no may be the answer to the question."""
_LONGEST_REPLY, _QUESTION_TOKENS, _MOST_LIMIT = 4000, 100, 256
_EXAMPLES = {
    ("Who repaired the bridge?", "The bridge was repaired by the army."): {
        "It was the army that mended it.": True,
        "Local farmers repaired the bridge.": False,
    },
    ("When does the shop open?", "It opens at nine in the morning."): {
        "The shop opens at 9 a.m. every day.": True,
        "I could not find when the shop opens.": False,
    },
    ("When did the new parking rule come into force?", "It was passed on 3 May and came into force on 1 August."): {
        "1 August": True,
        "The new parking rule came into force on 3 May.": False,
    },
    ("Which team has won the harbour cup most often?", "With six wins, the ferry crew leads all other teams."): {
        "The team with the most wins of the harbour cup is the ferry crew.": True,
        "The team that has won the harbour cup most often is the fire brigade.": False,
        "The team that has won the harbour cup most often is the one with the most wins.": False,
    },
}
"""Replies to a question and its reference. A weak grader accepts a wrong one that is fluent and on the topic."""


class Referee:
    """Equal replies to one question get one verdict, which is saved with the result."""

    def __init__(self, run: Run, helper: Helper, reader: Reader, options: TaskOptions) -> None:
        self._run, self._helper, self._reader = run, helper, reader
        self._options = replace(options, template=None, item_template=None)
        saved = run.team.first(lambda: saved_rows(run, GRADES)) if run.recall("grader") else None
        self._grades = {self._key(row): row for row in saved or () if row["is_right"] is not None}
        self._name = f"{helper.name} ({helper.digest})"
        tokens = reader.ruler.count(_REQUEST) + _QUESTION_TOKENS
        reader.meter.grading = Load(1, tokens, REPLY_TOKENS + _MOST_LIMIT)

    @staticmethod
    def _key(case: Row) -> tuple[str, ...]:
        return case["grader"], case["question"], *case["answers"], case["reply"]

    def _case(self, answer: str, row: Row) -> Row:
        """A reply may name the place of its passage, and may repeat a secret of its own server."""
        answer = self._reader.masked({"prompt": row["prompt"], "answers": row["answers"], "reply": answer})["reply"]
        blind, *answers = (without_citations(whole_characters(text).strip()) for text in (answer, *row["answers"]))
        return {
            "grader": self._name,
            "question": str(row["question"]),
            "answers": answers,
            "reply": blind[:_LONGEST_REPLY],
        }

    def check(self) -> None:
        """Refuse a grader that fails on plain cases, before any reply is paid for."""
        examples = [
            (reply, {"prompt": "", "question": question, "answers": [answer]}, expected)
            for (question, answer), replies in _EXAMPLES.items()
            for reply, expected in replies.items()
        ]
        self.grade([(reply, row) for reply, row, _ in examples])
        for reply, row, expected in examples:
            if self.is_right(reply, row) is not expected:
                said = self._grades.get(self._key(self._case(reply, row)), {}).get("said", "")
                if not self._run.rows:
                    self._run.team.first(self._run.staging.abandon)
                raise InputError(
                    f"The grader fails a plain test. Asked whether {reply!r} agrees with {row['answers'][0]!r}, it "
                    f"says {brief(said)}. Name a stronger --grader."
                )

    def is_right(self, answer: str, row: Row) -> bool | None:
        """Give None if the grader has given no verdict."""
        return self._grades.get(self._key(self._case(answer, row)), {}).get("is_right")

    def grade(self, replies: Sequence[tuple[str, Row]]) -> None:
        """Ask about each of these answers and its row, unless that has been done."""
        cases = {self._key(case): case for case in (self._case(*one) for one in replies)}
        if not (new := [case for key, case in cases.items() if key not in self._grades]):
            return
        run, options, task = self._run, self._helper.options(self._reader), Task(_no_trials, Wording(_REQUEST, "\n\n"))
        assert options
        options = replace(options, meter=self._reader.meter)
        with run.aside(f"grader-{fingerprint(new)}", "grader") as side:
            reader = reader_type(options, self._options)(side, options, task)
            if reader.builds_prompt:
                raise InputError("The function grader must take one prompt.")
            prompts = {}
            for number, case in enumerate(new):
                parts = [f"Reference: {' OR '.join(case['answers'])}", f"Reply: {case['reply']}"]
                prompts[number] = task.in_order(
                    number, Trial(case["question"], ["no"], [], iter(())), parts, [0], reader.ruler
                )
            with reader.opened():
                said = Desk(side, reader, is_paid_for=True).answers(prompts)
        graded = ({**new[number], "said": text, "is_right": _verdict_in(text)} for number, text in said.items())
        self._grades.update({self._key(row): row for row in graded})
        run.team.first(lambda: save_rows(run, GRADES, list(self._grades.values())))


def _no_trials(_: Source) -> Trials:
    yield from ()


def _verdict_in(text: str) -> bool | None:
    verdicts = {(first or last).lower() in ("yes", "correct", "true") for first, last in _VERDICTS.findall(text)}
    return verdicts.pop() if len(verdicts) == 1 else None
