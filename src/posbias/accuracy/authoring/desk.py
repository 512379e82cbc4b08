"""Asking a reader for work that is no trial."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from posbias.accuracy.asking import Asker
from posbias.accuracy.budget import Load
from posbias.accuracy.readers.base import Decoding, Reader
from posbias.accuracy.scores import LOST, MOST_LOST
from posbias.errors import PosbiasError
from posbias.runs.run import Run
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of

REPLY_TOKENS = 16
"""A reply may take so many beyond its reader's margin."""
_BUDGET_SHARE = 0.25
"""Each step that comes before the trials may use so much of the budget."""


@dataclass
class Desk:
    """A reader, and the run that keeps its replies."""

    run: Run
    reader: Reader
    is_paid_for: bool = False
    """The trials have already set aside what this work takes."""
    is_spent: bool = False

    def answers(self, prompts: Mapping[int, Row]) -> dict[int, str]:
        """Give what follows any reasoning, for each prompt that the budget allows and whose request does not fail."""
        run, reader = self.run, self.reader
        limit = reader.options.reply_limit or REPLY_TOKENS + reader.margin
        # A server that cuts prompts is found out by the trials, which have slots and answers to tell by.
        rows = {index: {**reader.prepared(prompt), "prompt_cut": False} for index, prompt in prompts.items()}
        rows = {index: row for index, row in rows.items() if (room := reader.room([row])) is None or room >= limit}
        if not rows:
            return {}
        # Only a server's model may think without our knowing it, and so need more room.
        is_fixed = reader.has_weights or reader.options.reply_limit is not None
        decoding = Decoding(limit, is_fixed, max(row["token_count"] for row in rows.values()), is_bare=True)
        asker, indices = Asker(run, reader, decoding), list(rows)
        run.mask_with(reader.masked)
        asker.forget(indices, failures=True)
        left = set(run.missing(rows, "reply"))
        loads = [Load.of([rows[index]]) if index in left else Load() for index in indices]

        def ask(start: int, stop: int) -> None:
            asker.ask({index: rows[index] for index in indices[start:stop]}, label=f"Asking ({run.kind})")

        with reader.meter.up_to(math.inf if self.is_paid_for else _BUDGET_SHARE, is_first_look=False):
            count = asker.purse.in_steps(loads, ask, least=len(loads) if self.is_paid_for else 0)
        asked = [reader.masked(run.rows[index]) for index in indices[:count]]
        self.is_spent |= len(asked) < len(indices)
        lost = {row["index"]: row for row in asked if row["ended"] in LOST and not row.get("is_baseline")}
        if len(lost) > MOST_LOST * len(asked) + 1:
            cause = next(row.get("error") or row["ended"] for row in lost.values())
            raise PosbiasError(f"{len(lost):,} of {len(asked):,} requests for the {run.kind} failed ({cause}).")
        opened = reader.opens_reasoning
        return {row["index"]: answer_of(row["reply"], opened=opened) for row in asked if row["index"] not in lost}
