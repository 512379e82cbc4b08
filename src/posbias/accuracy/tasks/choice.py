"""Multiple choice, with the options rotated so that the right one takes each letter."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from posbias.accuracy.tasks.picking import Picking, trial_of
from posbias.accuracy.tasks.trials import Source, Trial, Trials, skipping
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.choices import PASSAGE_COLUMNS, ROLES, Asked, choices_of
from posbias.corpus.files import Reading
from posbias.corpus.questions import Unusable
from posbias.errors import InputError

_POOL = 2000
_ABOUT_OTHERS = re.compile(
    r"(?i:\b(?:all|none|both|any|either|neither|some)(?: of)?(?: the)?(?: options| answers| choices)?"
    r" (?:above|below|preceding|foregoing)(?=\W*\Z| (?:are|is|options|answers|choices|statements)\b)"
    r"|\bof the (?:options |answers )?(?:above|below)\b)"
    r"|\A(?:(?i:both|either|neither|only|options?|answers?|choices?) )*\(?[A-Ha-h]\)?(?:, ?\(?[A-Ha-h]\)?)*,?"
    r" (?:and|n?or|&) \(?[A-Ha-h]\)?(?: only| above| (?:are|is) (?:both )?(?:correct|true|right|false))?\.?\Z"
)


def _trials(source: Source) -> Trials:
    if source.data is None:
        raise InputError("--task choice needs --data: rows with a question, its choices and perhaps the answer.")
    with skipping(source) as skipped:
        rows = skipped.usable(_rows(source))
        pool = list(islice(rows, _POOL))
        sizes = Counter(len(row.options) for row in pool)
        count = source.items or max(sizes, key=sizes.__getitem__, default=0)
        yield from skipped.usable(_trial(row, count, cut=source.items is not None) for row in chain(pool, rows))


def _rows(source: Source) -> Iterator[Asked | Unusable]:
    for row in choices_of(source.data, source.columns, source.labels, Reading(source.warn, source.encoding)):
        if isinstance(row, Asked) and any(map(_ABOUT_OTHERS.search, row.options)):
            yield Unusable(row.where, 'an option such as "all of the above" depends on the order')
        else:
            yield row


def _trial(row: Asked, count: int, *, cut: bool) -> Trial | Unusable:
    """All trials need the same letters."""
    if len(row.options) < count or (len(row.options) > count and not cut):
        return Unusable(row.where, f"there are not {count} options")
    kept = sorted(sorted(range(len(row.options)), key=lambda place: place != row.right)[:count])
    right = None if row.right is None else kept.index(row.right)
    return trial_of(row._replace(options=[row.options[place] for place in kept], right=right))


_TEMPLATE = "Question: {question}\n\n{context}\n\nAnswer with the letter of the right option.\nAnswer:"
TASK = Picking(
    _trials,
    Wording(_TEMPLATE, label="{letter}. "),
    noun="option",
    roles=ROLES,
    by_text=True,
    parts={"{question}": (*PASSAGE_COLUMNS, "instruction", "input"), "{context}": ("choices", "options")},
)
