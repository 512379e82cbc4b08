"""Finding the prompts that a server cut short, which would look just like position bias.

Our own count is only an estimate, and a server may leave out of its count what it has cached. So where wrong replies
could come from a cut, the server is asked to count a few variants of the longest prompt.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import mean
from typing import TypeAlias

from posbias.schema import Row

Count: TypeAlias = Callable[[str], int | None]
"""The server's count of a prompt that it has not cached, or None if the request fails."""

_FEWEST_TRIALS = 3
_WINDOW_STEP, _RESERVED = 256, 8
_LONG, _PIECE, _EDGE = 1500, 600, 150
"""In characters: a prompt that a real server might cut, the piece that is replaced, and what is kept around that."""
_LEAD = 24
"""At most so many tokens stand before a prompt that is counted."""


class CutCheck:
    def __init__(self, count: Count, is_right: Callable[[Row], bool]) -> None:
        self._count, self._is_right = count, is_right
        self._read_whole = 0
        """The server has been shown to read a prompt of so many tokens whole, so no shorter one is tried."""

    def marked(self, rows: Sequence[Row]) -> list[Row]:
        """Give the newly counted rows, with `prompt_cut`. A cut counts for all prompts of its length."""
        counted = [row for row in rows if row.get("server_tokens")]
        piled, by_length = {row["index"] for row in at_ceiling(counted)}, defaultdict(list)
        for row in counted:
            if "prompt_cut" not in row:
                by_length[row["length"]].append(row)
        marks = {}
        for group in by_length.values():
            indices = [row["index"] for row in group]
            marks.update(dict.fromkeys(indices, self._is_cut(group, not piled.isdisjoint(indices))))
        return [{**row, "prompt_cut": marks[row["index"]]} for row in rows if row["index"] in marks]

    def _is_cut(self, rows: Sequence[Row], is_piled: bool) -> bool:
        is_low = [row["server_tokens"] < row["fewest_tokens"] for row in rows]
        longest = max(rows, key=lambda row: row["token_count"])
        by_slot = defaultdict(list)
        for row in rows:
            by_slot[row["slot"]].append(self._is_right(row))
        shares = [mean(right) for right in by_slot.values()]
        is_suspect = any(is_low) or is_piled or len(longest["prompt"]) >= _LONG or max(shares) - min(shares) >= 0.5
        if min(shares) == 1 or not is_suspect or (longest["token_count"] <= self._read_whole and not is_piled):
            return False
        if (whole := self._count(longest["prompt"])) is None:
            return is_piled or all(is_low)
        highest = max(row["server_tokens"] for row in rows)
        if whole < longest["fewest_tokens"] or (is_piled and whole <= highest + _LEAD):
            return True
        if not (is_cut := _misses_the_middle(longest, whole, self._count)):
            self._read_whole = longest["token_count"]
        return is_cut


def _misses_the_middle(row: Row, whole: int, count: Count) -> bool:
    """Replacing a piece of a prompt by fewer tokens lowers an honest count as much as it does in a short prompt."""
    prompt, size = row["prompt"], min(_PIECE, len(row["prompt"]) // 5)
    start = (len(prompt) - size) // 2
    before, piece, after = prompt[:start], prompt[start : start + size], prompt[start + size :]
    fewer = (" information" * size)[: size // 2]
    head, tail = f"{prompt[slice(*row['span'])][:_EDGE]} {before[-_EDGE:]}", f"{after[:_EDGE]} {after[-_EDGE:]}"
    counts = [count(text) for text in (before + fewer + after, head + piece + tail, head + fewer + tail)]
    if len(known := [one for one in counts if one is not None]) < len(counts):
        return False
    in_whole, in_short = whole - known[0], known[1] - known[2]
    return abs(in_whole - in_short) > max(0.05 * in_short, 6)


def at_ceiling(rows: Sequence[Row]) -> list[Row]:
    """The rows with the highest count, if prompts of different sizes pile up there as they do at a context's limit."""
    by_context: dict[tuple[int, int | None], list[Row]] = defaultdict(list)
    for row in rows:  # the slots of a trial hold the same text, so they are one piece of evidence
        by_context[row["document"], row["length"]].append(row)
    largest = [max(own, key=lambda row: row["server_tokens"]) for own in by_context.values()]
    frequency = Counter(row["server_tokens"] for row in largest)
    if not frequency:
        return []
    ceiling = max(frequency)
    piled = [row for row in largest if row["server_tokens"] == ceiling]
    own, characters = [row["token_count"] for row in piled], [len(row["prompt"]) for row in piled]
    is_window = -ceiling % _WINDOW_STEP <= _RESERVED
    stands_out = len(piled) > 3 * max((n for count, n in frequency.items() if count != ceiling), default=0)
    if max(own) > 1.5 * min(own):
        is_cut = True
    elif len(piled) < _FEWEST_TRIALS or not (stands_out or is_window) or all(map(_counted_crudely, piled)):
        is_cut = False
    else:
        differ = len(set(own)) > 1 or len(set(characters)) > 1
        is_cut = differ and (is_window or ceiling < 0.9 * max(own))
    return [row for row in rows if row["server_tokens"] == ceiling] if is_cut else []


def _counted_crudely(row: Row) -> bool:
    """Whether the count is what a gateway without a tokenizer reports: the words, or a quarter of the characters."""
    guesses = len(row["prompt"].split()), len(row["prompt"]) // 4
    return any(0 <= row["server_tokens"] - guess <= 16 for guess in guesses)
