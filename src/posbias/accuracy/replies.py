"""What a summary says about the replies themselves: counts, examples and warnings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.schema import Row
from posbias.scoring.rules import RULES

_ALWAYS_COUNTED = ("correct", "wrong", "cut_off", "empty", "failed")
_EXAMPLES, _LONGEST_TEXT, _MOST_ANSWERS = 5, 6000, 20
_REJECTED = (400, 403, 413, 422)


def counts(rows: Sequence[Row], positions: int) -> dict[str, list[int]]:
    """Of each outcome, by slot."""
    tally = Counter((row["outcome"], row["slot"]) for row in rows)
    names = dict.fromkeys((*_ALWAYS_COUNTED, *(outcome for outcome, _ in tally)))
    return {name: [tally[name, slot] for slot in range(positions)] for name in names}


def failures(rows: Sequence[Row]) -> list[Row]:
    unreadable = [row for row in rows if row["outcome"] == "unreadable"]
    others = [row for row in rows if row["outcome"] not in ("correct", "unlabelled", "unreadable", "tie")]
    return _examples(unreadable) + _examples(others)


def server_tokens(rows: Sequence[Row]) -> dict[str, float] | None:
    if not (counted := [row for row in rows if row.get("server_tokens")]):
        return None
    read, written = (
        sum(row["server_tokens"] for row in counted),
        sum(row["server_reply_tokens"] or 0 for row in counted),
    )
    return {"requests": len(counted), "prompt": read, "mean_prompt": read / len(counted), "reply": written}


def by_scorer(rows: Sequence[Row]) -> dict[str, Any]:
    """How each rule would have scored the replies that were scored."""
    graded = [row for row in rows if row["score"] is not None]

    def differing(rule: str) -> list[Row]:
        return [row for row in graded if (rule in row["right_by"]) != (row["outcome"] == "correct")]

    # `exact` rejects every whole sentence, so its cases say little and are shown only where there are no others.
    telling = _examples(list({row["index"]: row for row in differing("words") + differing("study")}.values()))
    return {
        "replies": len(graded),
        "right": {rule: sum(rule in row["right_by"] for row in graded) for rule in RULES},
        "disagree": {rule: len(differing(rule)) for rule in RULES},
        "examples": telling or _examples(differing("exact"))[:2],
    }


def _examples(rows: Sequence[Row]) -> list[Row]:
    chosen = [rows[place] for place in np.unique(np.linspace(0, len(rows) - 1, _EXAMPLES, dtype=int))] if rows else []
    return [
        {
            **{name: row[name] for name in ("index", "place", "items", "outcome", "error", "right_by")},
            **{name: _abridged(row[name]) for name in ("reply", "prompt")},
            "answers": [_abridged(answer) for answer in row["answers"][:_MOST_ANSWERS]],
        }
        for row in chosen
    ]


def _abridged(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[… in full in rows.jsonl …]\n{text[-half:]}"


def warnings(rows: Sequence[Row], lengths_left_out: Sequence[int], *, is_fixed: bool = False) -> list[str]:
    """`is_fixed` says that the user set the token limit, so that no reply was given more room."""

    def having(outcome: str) -> list[Row]:
        return [row for row in rows if row["outcome"] == outcome]

    failed, cut_off = having("failed"), having("cut_off")
    rejected = [row for row in failed if row.get("status") in _REJECTED]
    passing = [row for row in failed if row.get("status") not in _REJECTED]
    when = "while reasoning" if any(row["reasoned"] for row in cut_off) else "before an answer"
    left_out = [
        (passing, "requests failed{said}. With --out, the same command sends them again"),
        (rejected, "prompts were rejected by the server{said}"),
        (having("filtered"), "requests were stopped by the server's content filter"),
    ]
    unanswered = [
        (cut_off, f"replies were cut off {when}. If they look unfinished, raise --max-new-tokens"),
        (having("empty"), "replies had no answer at all"),
        (having("refused"), "replies were refusals"),
        (
            having("unreadable"),
            "replies did not plainly pick one option. The report shows some, and --parser takes your own rule",
        ),
    ]
    counted = "Counted as wrong" if any(row["answers"] for row in rows) else "Without a pick"
    found = [cutting(cut, len(rows))] if (cut := having("prompt_cut")) else []
    for lead, notes in (("Left out of the accuracy", left_out), (counted, unanswered)):
        for some, note in notes:
            if some:
                said = f" ({some[0]['error']})" if some[0]["error"] else ""
                found.append(f"{lead}: {len(some):,} of {len(rows):,} {note.replace('{said}', said)}.")
    if lengths_left_out:
        sizes = " and ".join(f"{length:,}" for length in lengths_left_out)
        found.append(f"There is no verdict at {sizes} tokens. The main figures are those of the other lengths.")
    if (limited := sum(row["ended"] == "limit" for row in having("wrong"))) > len(rows) / 10 and is_fixed:
        found.append(
            f"{limited:,} wrong replies ran into the token limit. If they look unfinished, raise --max-new-tokens."
        )
    return found


def cutting(cut: Sequence[Row], total: int) -> str:
    longest = max(cut, key=lambda row: row["token_count"])
    return (
        f"The server cuts prompts short, so {len(cut):,} of {total:,} are not scored. It reports reading "
        f"{longest['server_tokens']:,} tokens of a prompt of {len(longest['prompt']):,} characters, and its counts "
        "show that it drops text. That would look like position bias. Raise the server's context length (num_ctx in "
        "Ollama) and run the same command again, or use shorter prompts."
    )
