"""Whether a reply is right, for checks that must not depend on the run's scorer, which may be slow or paid for."""

from collections.abc import Mapping
from typing import Any

from posbias.replies.picks import picked
from posbias.replies.reasoning import answer_of
from posbias.replies.scoring import words


def is_roughly_right(row: Mapping[str, Any]) -> bool:
    answer = answer_of(row["reply"])
    if "labels" in row:
        return bool(picked(answer, row["labels"], row["options"]) == row["slot"])
    return words(answer, row["answers"])
