"""From a passage and what models wrote about it to a question whose answer is a span of that passage."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from posbias.corpus.cutting import Excerpt
from posbias.corpus.passages import Item, passages_in
from posbias.corpus.questions import LABELLED_BY, SOURCE
from posbias.corpus.sentences import sentences_of
from posbias.schema import Row
from posbias.scoring.words import holds_answer

REQUEST = (
    "{context}\n\nWrite one question that this text answers, and its short answer, in this form:\n"
    "Question: ...\nAnswer: ...{question}"
)
_TURNS, _SHORTEST_SENTENCE, _LONGEST_ANSWER = 4, 50, 40
"""A passage is asked about at most so often. The other two are in bytes."""
_NAME, _MONTH = r"\p{Lu}[\p{L}\p{M}'’-]*\p{L}", r"\p{Lu}\p{Ll}+"
_DATE, _IN_A_WORD = rf"{_MONTH} \d\d?, \d{{4}}|\d\d?\.? {_MONTH} \d{{4}}", r"[\p{Cased}\d]"
_FACT = regex.compile(
    rf"(?<!{_IN_A_WORD})(?:{_DATE}|\d+(?:[.,]\d+)*|{_NAME}(?: (?:of |de |van |von )?{_NAME})*)(?!{_IN_A_WORD})"
)
_QUESTION = regex.compile(r"(?i)^[\W\d]*(?:question\W*?[:：][\s*]*)?(?P<text>[^\n?？؟]{10,250}[?？؟])", regex.M)
_ANSWER = regex.compile(r"(?i)answer\W*?[:：][\s*]*(?P<text>[^\n]+)")
_ABOUT_THE_TEXT = regex.compile(r"(?i)\b(this|the|above|given) (text|passage|sentence|document|paragraph|excerpt)\b")


class Draft(NamedTuple):
    excerpt: Excerpt
    focus: str
    """The question is to be about this part of the passage."""
    question: str = ""
    answer: str | None = None

    def item(self, *, whole: bool = True) -> Item:
        return passages_in(self._document(whole=whole), "a passage")[0].item({})

    def _document(self, *, whole: bool = True) -> Row:
        title = {"title": self.excerpt.title} if self.excerpt.title else {}
        return {**title, "text": self.excerpt.text if whole else self.focus}

    def row(self) -> Row:
        """Give it as a row of the task `qa`."""
        return {
            "question": self.question,
            "answers": [self.answer],
            "document": self._document(),
            SOURCE: self.excerpt.source,
            LABELLED_BY: "model",
        }


def drafts_of(excerpts: Sequence[Excerpt], seed: int) -> Iterator[Draft]:
    """Give each passage whole, in a random order, and only then single sentences of each."""
    shuffled = [excerpts[place] for place in np.random.default_rng(seed).permutation(len(excerpts))]
    yield from (Draft(excerpt, excerpt.text) for excerpt in shuffled)
    for turn in range(1, _TURNS):
        for excerpt in shuffled:
            sentences = [one for one in sentences_of(excerpt.text) if len(one.encode()) >= _SHORTEST_SENTENCE]
            yield from (Draft(excerpt, one) for one in sentences[turn : turn + 1])


def _facts(text: str) -> Iterator[regex.Match[str]]:
    """Give the names, numbers and dates. One capitalised word that opens a sentence is not taken for a name."""
    for fact in _FACT.finditer(text):
        opens = not regex.search(r"[\p{L}\d,;(]\s*$", text[max(fact.start() - 3, 0) : fact.start()])
        if len(fact[0].encode()) <= _LONGEST_ANSWER and not (opens and regex.fullmatch(_NAME, fact[0])):
            yield fact


def written(draft: Draft, reply: str) -> Draft | None:
    """Take the question of a writer's reply, and its answer if that is a short span of the passage."""
    if not (question := _QUESTION.search(reply)) or _ABOUT_THE_TEXT.search(question["text"]):
        return None
    draft = draft._replace(question=question["text"].strip(" *"))
    answer = _ANSWER.search(reply, question.end())
    return (answer and answered(draft, answer["text"])) or draft


def blanked(draft: Draft, number: int) -> Draft | None:
    """Make a question without a writer, by blanking out a fact of one sentence."""
    blanks = [
        draft._replace(question=f"What fills the blank? {text[: fact.start()]}___{text[fact.end() :]}", answer=fact[0])
        for text in sentences_of(draft.focus)
        if len(text.encode()) >= _SHORTEST_SENTENCE
        for fact in _facts(text)
    ]
    fair = [one for one in blanks if not holds_answer(f"{one.excerpt.title or ''} {one.question}", [str(one.answer)])]
    return fair[np.random.default_rng(number).integers(len(fair))] if fair else None


def answered(draft: Draft, reply: str) -> Draft | None:
    """Take as the answer the whole of a short reply, or else its first fact that the passage has too."""
    first = next(iter(sentences_of(reply.strip().partition("\n")[0])), "")
    short = first.strip(" *\"'.。")
    spans = [short] if 0 < len(short.encode()) <= _LONGEST_ANSWER else []
    spans += (regex.sub(r"^(The|A|An|In|On) ", "", fact[0]) for fact in _facts(first))
    for span in spans:
        if holds_answer(draft.excerpt.text, [span]) and not _is_named(span, draft.question):
            return draft._replace(answer=span)
    return None


def _is_named(span: str, question: str) -> bool:
    """A reply repeats the subject of its question, often by a longer name."""
    long_words = [word for word in span.split() if len(word) > 3 and not word[0].islower()]
    return holds_answer(question, [span]) or 2 * sum(holds_answer(question, [w]) for w in long_words) >= max(
        len(long_words), 1
    )
