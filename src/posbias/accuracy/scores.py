"""Scores under their split, candidate, trial and cell, and the tables that are made from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from posbias.schema import Row
from posbias.stats.distances import Floats
from posbias.stats.sampling import SIGNIFICANCE, Sampling

LOST = ("failed", "filtered", "prompt_cut")
"""The outcomes that say nothing about the model."""
UNANSWERED = ("empty", "refused", "cut_off", "unreadable")
"""The outcomes of replies without an answer, which are wrong."""
MOST_LOST = 0.2


def score_of(row: Row) -> float | None:
    return None if row["outcome"] in LOST or not row["answers"] else row["score"] or 0.0


class Cell(NamedTuple):
    """This tells the prompts of one trial apart. A length or a distance that is not varied is 0."""

    length: int = 0
    distance: float = 0.0
    slot: int = 0


def cell_of(row: Row) -> Cell:
    return Cell(row["length"] or 0, row.get("distance", 0.0), row["slot"])


class Scores:
    """Records can come in any order and number, so any split can grow. A record is a row with its `score`."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, str], dict[tuple[int, Cell], Row]] = defaultdict(dict)

    def add(self, split: str, candidate: str, trial: int, cell: Cell, record: Row) -> None:
        """Values that are added under the same key join in one record."""
        records = self._records[split, candidate]
        records[trial, cell] = {**records.get((trial, cell), {}), **record}

    def records(self, split: str, candidate: str) -> list[Row]:
        records = self._records.get((split, candidate), {})
        return [records[key] for key in sorted(records)]

    def trials(self, split: str, candidate: str) -> int:
        return len({trial for trial, _ in self._records.get((split, candidate), {})})

    def table(self, split: str, candidate: str, field: str = "score") -> Floats:
        """Give `[trials, slots]`, as the mean over the lengths and distances. What is missing is NaN."""
        records = self._records[split, candidate]
        return np.asarray(_tabulated(list(records), [record[field] for record in records.values()]).mean(axis=1))


def table_of(rows: Sequence[Row], values: Iterable[float | None]) -> Floats:
    """Give `[trials, lengths and distances, slots]`, from a value for each row. None gives NaN."""
    return _tabulated([(row["document"], cell_of(row)) for row in rows], list(values))


def _tabulated(keys: Sequence[tuple[int, Cell]], values: Sequence[float | None]) -> Floats:
    places, shape = [], []
    for axis in zip(*((trial, cell[:2], cell.slot) for trial, cell in keys), strict=True):
        ranks = {key: rank for rank, key in enumerate(sorted(set(axis)))}
        places.append([ranks[key] for key in axis])
        shape.append(len(ranks))
    table = np.full(shape, np.nan)
    table[tuple(places)] = np.array(values, dtype=np.float64)
    return table


def parts_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each length and distance, under words such as "at 1,024 tokens". A single part has none."""
    is_varied = {name: len({row.get(name) for row in rows}) > 1 for name in ("length", "distance")}
    parts = defaultdict(list)
    for row in rows:
        words = [f"{row['length']:,} tokens"] if is_varied["length"] else []
        if is_varied["distance"]:
            words.append(f"a distance of {row['distance']:.4g}")
        parts[f"at {' and '.join(words)}" if words else ""].append(row)
    return dict(parts)


def is_unscored(rows: Sequence[Row]) -> bool:
    """Whether the server cut any prompt, or over a fifth of some slot's requests were lost."""
    lost = table_of(rows, [row["outcome"] in LOST for row in rows]).mean(axis=(0, 1))
    return bool(lost.max() > MOST_LOST + 1e-9) or any(row["outcome"] == "prompt_cut" for row in rows)


def lengths_left_out(rows: Sequence[Row]) -> list[int]:
    """Those that are unscored, unless all are."""
    lengths = list(dict.fromkeys(row["length"] for row in rows))
    unscored = [length for length in lengths if is_unscored([row for row in rows if row["length"] == length])]
    return unscored if len(unscored) < len(lengths) else []


def sampling_of(rows: Sequence[Row], level: float = SIGNIFICANCE) -> Sampling:
    """Its groups are in the order of the trials in a table of these rows."""
    groups = {row["document"]: row["document"] for row in rows}
    groups.update({row["document"]: row["group"] for row in rows if "group" in row})
    return Sampling(level, np.array([groups[trial] for trial in sorted(groups)]))
