"""Noticing that a server now has another model under the same name, even one that is about as accurate.

However noisy a model is, its right replies to one prompt are at least as alike as those to the same question at two
slots. So the first result shows by itself how many of its right replies must come again.
"""

import re
from collections import defaultdict
from itertools import permutations
from statistics import fmean

import numpy as np

from posbias.accuracy.compare.setups import Saved
from posbias.accuracy.scores import cell_of
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.stats.signs import fall_p_value

_OF_THE_REQUEST = ("model", "system", "extra_body", "chat_template", "greedy")
_WORDS, _LEVEL = 5, 0.003


def is_another_model(base: Saved, other: Saved) -> bool:
    """Only right replies count, so a worse reply cannot hide a swap."""
    ours, theirs = base.settings, other.settings
    if not (ours.get("base_url") and theirs.get("base_url")):
        return False
    if any(ours.get(name) != theirs.get(name) for name in _OF_THE_REQUEST):
        return False
    now = {(row["document"], cell_of(row), row["prompt"]): row for row in other.rows}
    trials: dict[int, list[tuple[Row, Row]]] = defaultdict(list)
    for row in base.rows:
        if again := now.get((row["document"], cell_of(row), row["prompt"])):
            trials[row["document"]].append((row, again))
    changes = []
    for pairs in (pairs for pairs in trials.values() if len(pairs) > 1):
        before, after = ([_opening(row) for row in rows] for rows in zip(*pairs, strict=True))
        across_slots = fmean(bool(one) and one == two for one, two in permutations(before, 2))
        across_runs = fmean(bool(one) and one == two for one, two in zip(before, after, strict=True))
        changes.append(across_runs - across_slots)
    return bool(changes) and fall_p_value(np.array(changes)) <= _LEVEL


def _opening(row: Row) -> list[str]:
    """Give the first words of a right reply."""
    return re.findall(r"\w+", answer_of(row["reply"]).casefold())[:_WORDS] if row["outcome"] == "correct" else []
