"""The scores of a retrieval's rows as tables, for each length and distance by itself."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from posbias.stats.distances import Floats
from posbias.storage.rows import Row

LOST = ("failed", "filtered", "prompt_cut")
"""The outcomes that say nothing about the model."""
UNANSWERED = ("empty", "refused", "cut_off", "unreadable")
"""The outcomes of replies without an answer, which are wrong."""
MOST_LOST = 0.2


def score_of(row: Row) -> float | None:
    return None if row["outcome"] in LOST or not row["answers"] else row["score"] or 0.0


def table_of(rows: Sequence[Row], values: Sequence[float | None]) -> Floats:
    """`[trials, lengths and distances, slots]`, from a value for each row. None gives NaN."""
    trials = len({row["document"] for row in rows})
    return np.array(values, dtype=np.float64).reshape(trials, -1, rows[-1]["slot"] + 1)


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
