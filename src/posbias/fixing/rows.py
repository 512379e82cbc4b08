"""The rows of a fix. Each is found by its prompt and not by its place, so no reply is asked for twice."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from posbias.accuracy.columns import PLAIN, Column, columns_in
from posbias.errors import CannotResume
from posbias.fixing.splits import TEST, TRAIN, VALIDATION, Question
from posbias.runs.run import Run
from posbias.schema import Row

_NONE, AFTER = Column("none"), Column("after")
_JUDGED, _OF_A_REPLY = ("score", "pick", "tie"), ("reply", "ended", "reply_tokens")


class Rows:
    """A finished result has `after` in place of the name of a chosen change of the weights, on the test rows."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._indices = {_key(row): row["index"] for row in run.rows}
        self._judged: dict[int, dict[str, Row]] = defaultdict(dict)
        run.rewrite(_renamed(_unjudged(row), AFTER, Column(run.recall("chosen", ""))) for row in run.rows)

    def expect(self, questions: Iterable[Question]) -> None:
        """Refuse to resume the rows of other questions."""
        digests = {(row["part"], row["document"]): row.get("digest") for row in self._run.rows}
        splits = {digest: part for (part, _), digest in digests.items() if part in (TRAIN, VALIDATION, TEST)}
        for question in questions:
            has_moved = splits.get(question.trial.digest, question.split) != question.split
            if has_moved or digests.get((question.split, question.number)) not in (None, question.trial.digest):
                raise CannotResume.because(
                    f"The output folder holds another run: question {question.number + 1} differs"
                )

    def unanswered(self, prompts: Iterable[tuple[Column, Row]]) -> list[Row]:
        """Give each different prompt that has no reply in its column."""
        different = {(column, _key(prompt)): prompt for column, prompt in prompts}
        rows = {key: self._run.rows[self._indices[key]] for _, key in different if key in self._indices}
        return [prompt for (column, key), prompt in different.items() if column.key("reply") not in rows.get(key, ())]

    def answered(self) -> set[tuple[str, int]]:
        """Give the split and the number of each question whose saved prompts all have a reply."""
        has_reply: dict[tuple[str, int], bool] = defaultdict(lambda: True)
        for row in self._run.rows:
            has_reply[row["part"], row["document"]] &= row.get("ended", "failed") != "failed"
        return {question for question, is_whole in has_reply.items() if is_whole}

    def count_replies(self) -> int:
        columns = ((row, column) for row in self._run.rows for column in (PLAIN, *columns_in(row)) if column != _NONE)
        return sum(column.key("reply") in row for row, column in columns)

    def place(self, prompts: Sequence[Row]) -> list[int]:
        """Give the index of each prompt's row, and add the rows that are new."""
        indices: list[int] = []
        new: list[Row] = []
        for prompt in prompts:
            if (key := _key(prompt)) not in self._indices:
                self._indices[key] = len(self._run.rows) + len(new)
                new.append({"index": self._indices[key], **prompt})
            indices.append(self._indices[key])
        self._run.rewrite(new)
        return indices

    def saved(self, prompts: Iterable[Row]) -> list[Row]:
        """Give the rows that these prompts already have."""
        return [self._run.rows[self._indices[key]] for key in dict.fromkeys(map(_key, prompts)) if key in self._indices]

    def at(self, indices: Iterable[int]) -> dict[int, Row]:
        return {index: self._run.rows[index] for index in indices}

    def judge(self, index: int, candidate: str, values: Row) -> None:
        self._judged[index][candidate] = values

    def close(self, chosen: Column) -> None:
        """Write the rows as a result has them. `chosen` is the column of the chosen candidate."""
        rows = []
        for row in map(dict, self._run.rows):
            judged = self._judged.get(row["index"], {})
            for name, values in judged.items():
                row.update(Column(name).written(values))
            if judged:
                row["candidates"] = list(judged)
            if _NONE.name in judged or row["part"].startswith("practice"):
                row.update(_NONE.written({field: row[field] for field in _OF_A_REPLY if field in row}))
            rows.append(_renamed(row, chosen, AFTER) if row["part"].startswith("test") else row)
        self._run.rewrite(rows)


def _key(row: Row) -> Hashable:
    text = row["prompt"] if "prompt" in row else tuple(row["tokens"].tolist())
    return row["part"], row["document"], row.get("distance"), row.get("slot"), text


def _unjudged(row: Row) -> Row:
    """Give a saved row without what `close` added, since the scorer or the choice may now be another."""
    added = {column.key(field) for column in columns_in(row) for field in _JUDGED}
    added.update(map(_NONE.key, _OF_A_REPLY), ["candidates"])
    return {key: value for key, value in row.items() if key not in added}


def _renamed(row: Row, old: Column, new: Column) -> Row:
    values = {} if old == PLAIN else old.read(row)
    moved = old.written(values)
    return {**{key: value for key, value in row.items() if key not in moved}, **new.written(values)}
