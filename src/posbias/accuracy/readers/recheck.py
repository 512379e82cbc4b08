"""Telling whether a server or a function still gives the replies that were saved, but for its own noise.

If nothing has changed, a prompt's saved reply and two new ones are three draws of one kind, and any of them could have
been the saved one. A permutation test says whether the saved ones stand out.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import TypeAlias

import numpy as np

from posbias.accuracy.scores import Cell, cell_of
from posbias.errors import CannotResume, PosbiasError
from posbias.schema import Row
from posbias.scoring.reasoning import answer_of
from posbias.stats.distances import Floats

Again: TypeAlias = Callable[[Sequence[Row]], list[Row]]
"""From rows to the same rows with new replies."""
IsRight: TypeAlias = Callable[[Row], bool]

_FIRST, MOST_FIRST, _MORE = 8, 16, 16
_LEVEL, _PERMUTATIONS = 0.003, 10_000
"""Of each of three tests: of the wording, of being right, and of being right in any one slot and length."""
_LOST = (None, "failed", "filtered")


def check_unchanged(
    saved: Sequence[Row], again: Again, is_right: IsRight, reader: str, seed: int, tell: Callable[[str], None]
) -> None:
    cells: dict[Cell, list[Row]] = defaultdict(list)
    usable = [row for row in saved if row.get("ended") not in _LOST and not row.get("prompt_cut")]
    generator = np.random.default_rng(seed)
    for place in generator.permutation(len(usable)):
        cells[cell_of(usable[place])].append(usable[place])
    rows = [row for row in chain(*zip_longest(*cells.values())) if row]  # each slot and length in turn
    if not rows:
        return
    count = min(max(_FIRST, len(cells)), MOST_FIRST)
    tell(f"Asking {len(rows[:count])} saved prompts again, to see whether the {reader} still answers as it did.")
    draws = _with_another([[row] for row in rows[:count]], again, reader)
    if not any(_distance(old, new) for old, new in draws):
        return
    draws = _with_another(draws, again, reader)
    wording, right = _oddness(draws, is_right)
    if wording[:, 0].sum() <= 0 and abs(right[:, 0]).max() < 1:  # plainly noise
        return
    if not _stand_out(draws, is_right, generator):
        # Half from where the replies differed most, since a pipeline may have broken in one slot alone.
        suspect = cell_of(draws[int(np.argmax(2 * abs(right[:, 0]) + wording[:, 0]))][0])
        near = [row for row in rows[count:] if cell_of(row) == suspect][: _MORE // 2]
        more = [*near, *(row for row in rows[count:] if cell_of(row) != suspect)][:_MORE]
        draws += _with_another(_with_another([[row] for row in more], again, reader), again, reader)
    if _stand_out(draws, is_right, generator):
        changed = sum(bool(_distance(old, new)) for old, new, _ in draws)
        noise = sum(bool(_distance(new, newer)) for _, new, newer in draws)
        raise CannotResume.because(
            f"The {reader} no longer answers as it did: {changed} of {len(draws)} saved prompts now get another reply, "
            f"while asking twice changes {noise}. So the saved replies are not reused"
        )


def _with_another(draws: list[list[Row]], again: Again, reader: str) -> list[list[Row]]:
    """Each prompt's replies with a new one. A request that fails gets a second try, since it once succeeded."""
    replies = again([own[0] for own in draws]) if draws else []
    for place in [place for place, new in enumerate(replies) if new["ended"] in _LOST]:
        (replies[place],) = again(draws[place][:1])
        if replies[place]["ended"] in _LOST:
            cause = replies[place].get("error") or replies[place]["ended"]
            raise PosbiasError(
                f"The saved replies cannot be checked, since a prompt that the {reader} once answered now fails "
                f"({cause}). Check the {reader}, or pass --overwrite to start afresh."
            )
    return [[*own, new] for own, new in zip(draws, replies, strict=True)]


def _distance(one: Row, other: Row) -> float:
    """The share of their words that two replies do not have in common. Reasoning is left out."""
    ours, theirs = (set(re.findall(r"\w+", answer_of(row["reply"]))) for row in (one, other))
    return len(ours ^ theirs) / max(len(ours | theirs), 1)


def _oddness(draws: list[list[Row]], is_right: IsRight) -> tuple[Floats, Floats]:
    """`[prompts, 3]`: how much further each reply is from the others than they are apart, and how much more right."""
    apart = np.array([[_distance(b, c), _distance(a, c), _distance(a, b)] for a, b, c in draws])
    right = np.array([list(map(is_right, own)) for own in draws], dtype=np.float64)
    return 1.5 * (apart.mean(axis=1, keepdims=True) - apart), 1.5 * (right - right.mean(axis=1, keepdims=True))


def _stand_out(draws: list[list[Row]], is_right: IsRight, generator: np.random.Generator) -> bool:
    wording, right = _oddness(draws, is_right)
    if not any(_distance(new, newer) for _, new, newer in draws):
        # Few prompts cannot give a small p-value. But without any noise, a third changed outcome is no accident.
        changed = np.count_nonzero(wording[:, 0])
        if np.count_nonzero(right[:, 0]) > 2 or 2 * changed >= len(draws):
            return True
    prompts, taken = np.arange(len(draws)), generator.integers(3, size=(_PERMUTATIONS, len(draws)))
    if np.mean(wording[prompts, taken].sum(axis=1) >= wording[:, 0].sum() - 1e-9) <= _LEVEL:
        return True

    def p_value(among: list[bool]) -> float:
        shuffled = right[prompts, taken][:, among].sum(axis=1)
        return float(np.mean(abs(shuffled) >= abs(right[among, 0].sum()) - 1e-9))

    cells = [cell_of(own[0]) for own in draws]
    in_a_cell = min(p_value([cell == one for cell in cells]) for one in set(cells))
    return p_value([True] * len(draws)) <= _LEVEL or in_a_cell <= _LEVEL / len(set(cells))
