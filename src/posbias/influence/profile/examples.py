"""A few prompts as text with their gradient norms, for the report to shade."""

from collections.abc import Sequence
from typing import Any

from posbias.schema import Row

_EXAMPLES, _EXAMPLE_TOKENS = 3, 2048


def examples(rows: Sequence[Row], tokenizer: Any) -> list[dict[str, Any]]:
    return [_example(row, tokenizer) for row in rows[:_EXAMPLES]]


def _example(row: Row, tokenizer: Any) -> dict[str, Any]:
    anchor = tokenizer.decode([int(row["tokens"][0])])
    pieces, weights, held = [], [], []
    for token, norm in zip(row["tokens"][-_EXAMPLE_TOKENS:], row["gradient"][-_EXAMPLE_TOKENS:], strict=True):
        held.append((int(token), float(norm)))
        # Decoding after another token keeps a leading space; tokens that split a character are joined.
        text = tokenizer.decode([int(row["tokens"][0]), *(token for token, _ in held)]).removeprefix(anchor)
        if not text.endswith("\ufffd") or len(held) == 4:
            pieces.append(text)
            weights.append(max(norm for _, norm in held))
            held = []
    explained = tokenizer.decode([row["explained"]])
    return {"pieces": pieces, "weights": weights, "explained": explained, "probability": row["probability"]}
