"""Finding a code that one sentence gives, somewhere in a long text."""

import re
from collections.abc import Iterator
from itertools import count

import numpy as np

from posbias.corpus.documents import Documents
from posbias.corpus.sentences import sentences_of
from posbias.corpus.sources import describe
from posbias.errors import InputError
from posbias.replies.copies import other_codes
from posbias.replies.scoring import contains_value
from posbias.replies.words import holds_answer
from posbias.retrieval.tasks.base import Material, Task, Trial, Trials
from posbias.storage.rows import fingerprint

_FILLER_CHARACTERS, _MOST_REPEATS = 8_000_000, 1000
_THINGS = ("garden gate", "blue locker", "boat house", "wine cellar", "bicycle shed", "attic door", "old safe")
_PROSE = re.compile(r"[A-Z][\w ,;’()\"-]{20,250}\.")


def _trials(material: Material) -> Trials:
    """The distractors are the sentences of the filler text, from a random one on."""
    sentences = _filler(material)
    filler = "" if material.data is None else fingerprint([{"sentences": sentences}])

    def distractors(start: int, code: str) -> Iterator[str]:
        for place in range(_MOST_REPEATS * len(sentences)):
            if place == len(sentences):
                material.warn("The filler text is shorter than the prompts, so it repeats. Pass more as --data.")
            sentence = sentences[(start + place) % len(sentences)]
            if code not in sentence and not holds_answer(sentence, [code]):
                yield sentence

    for number in count():
        generator = np.random.default_rng([material.seed, number])
        thing, code = _THINGS[number % len(_THINGS)], str(generator.integers(10_000, 100_000))
        yield Trial(
            f"What is the secret code of the {thing}?",
            [code],
            [f"The secret code of the {thing} is {code}."],
            distractors(int(generator.integers(len(sentences))), code),
            context=[filler],
        )


def _filler(material: Material) -> list[str]:
    documents = Documents(
        material.data,
        material.warn,
        column=material.column,
        encoding=material.encoding,
        most_text=_FILLER_CHARACTERS,
        tell=material.tell,
    )
    sentences: list[str] = []
    size = 0
    for document in documents:
        # The built-in text is a manual: only its prose makes good filler.
        sentences += [s for s in sentences_of(document.text) if material.data is not None or _PROSE.fullmatch(s)]
        if (size := size + len(document.text)) > _FILLER_CHARACTERS:
            break
    if not sentences:
        raise InputError(f"There is no text in {describe(material.data)}. Check --data.")
    return sentences


TASK = Task(
    _trials,
    "Read the text, then answer the question.\n\n{context}\n\nQuestion: {question}\nAnswer:",
    contains_value,
    separator=" ",
    length=512,
    depth_in_tokens=True,
    rivals=other_codes,
    noun="sentence",
)
