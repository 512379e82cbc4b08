"""Finding a code that one sentence gives, somewhere in a long text."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from posbias.accuracy.tasks.base import Task
from posbias.accuracy.tasks.trials import Source, Trial, Trials
from posbias.accuracy.tasks.wording import Wording
from posbias.corpus.documents import Documents
from posbias.corpus.sentences import sentences_of
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.runs.storage.rows import fingerprint
from posbias.schema import Row
from posbias.scoring.copies import copies_from, other_codes
from posbias.scoring.words import holds_answer

_FILLER_CHARACTERS, _MOST_REPEATS = 8_000_000, 1000
_THINGS = ("garden gate", "blue locker", "boat house", "wine cellar", "bicycle shed", "attic door", "old safe")
_PROSE = re.compile(r"[A-Z][\w ,;’()\"-]{20,250}\.")


def _trials(source: Source) -> Trials:
    """The distractors are the sentences of the filler text, from a random one on."""
    sentences = _filler(source)
    filler = "" if source.data is None else fingerprint([{"sentences": sentences}])

    def distractors(start: int, code: str) -> Iterator[str]:
        for place in range(_MOST_REPEATS * len(sentences)):
            if place == len(sentences):
                source.warn("The filler text is shorter than the prompts, so it repeats. Pass more as --data.")
            sentence = sentences[(start + place) % len(sentences)]
            if code not in sentence and not holds_answer(sentence, [code]):
                yield sentence

    for number in count():
        generator = np.random.default_rng([source.seed, number])
        thing, code = _THINGS[number % len(_THINGS)], str(generator.integers(10_000, 100_000))
        yield Trial(
            f"What is the secret code of the {thing}?",
            [code],
            [f"The secret code of the {thing} is {code}."],
            distractors(int(generator.integers(len(sentences))), code),
            context=[filler],
        )


def _filler(source: Source) -> list[str]:
    documents = Documents(
        source.data,
        source.warn,
        column=source.column,
        encoding=source.encoding,
        most_text=_FILLER_CHARACTERS,
        tell=source.tell,
    )
    sentences: list[str] = []
    size = 0
    for document in documents:
        # The built-in text is a manual: only its prose makes good filler.
        sentences += [s for s in sentences_of(document.text) if source.data is not None or _PROSE.fullmatch(s)]
        if (size := size + len(document.text)) > _FILLER_CHARACTERS:
            break
    if not sentences:
        raise InputError(f"There is no text in {describe(source.data)}. Check --data.")
    return sentences


class _Needle(Task):
    """The slots are evenly spaced in tokens, since sentences differ in length."""

    is_ranked = False

    def places(self, tokens_before: Sequence[int]) -> list[int]:
        others, last = len(tokens_before) - 1, self.positions - 1
        places = [0]
        for slot in range(1, last):
            target = tokens_before[0] + (tokens_before[-1] - tokens_before[0]) * slot / last
            after = max(bisect_left(tokens_before, target), 1)
            nearest = after - (target - tokens_before[after - 1] < tokens_before[after] - target)
            places.append(min(max(nearest, places[-1] + 1), others - (last - slot)))
        return [*places, others]

    def side_by_side(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The sentence is just what a right reply says, so a reply may go on with the text after it.

        But a model that only copies the text would then be right in the first slot. Its other replies give it away.
        """
        starts = {row["document"]: row["span"][0] for row in rows if row["place"] == 0}
        copying = {
            row["document"]
            for row in rows
            if row["place"]
            and row["document"] in starts
            and copies_from(row["reply"], row["prompt"][starts[row["document"]] :])
        }
        return [{**row, "may_run_on": row["place"] > 0 or row["document"] not in copying} for row in rows]

    def depths(self, rows: Sequence[Row]) -> list[float]:
        return self._depths(rows, "token_start")


_WORDING = Wording("Read the text, then answer the question.\n\n{context}\n\nQuestion: {question}\nAnswer:", " ")
TASK = _Needle(_trials, _WORDING, default_length=512, rivals=other_codes, noun="sentence")
