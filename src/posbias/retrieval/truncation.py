"""Finding the prompts that a server cut short, from the token counts that it reported.

Our own count is only an estimate without `--tokenizer`, and lacks the chat template with it. So a count is taken as a
cut only on one of two signs that no difference between tokenizers explains.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from posbias.storage.rows import Row

_FEWEST_TRIALS = 3
_WINDOW_STEP, _RESERVED = 256, 8


def cut_prompts(rows: Sequence[Row]) -> set[int]:
    counted = [row for row in rows if row.get("server_tokens")]
    cut = {row["index"] for row in counted if row["server_tokens"] < row["fewest_tokens"]}
    return cut | {row["index"] for row in _at_ceiling(counted)}


def _at_ceiling(rows: Sequence[Row]) -> list[Row]:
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
