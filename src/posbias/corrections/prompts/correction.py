"""A correction that changes the prompt and not the model, and so needs no torch."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from posbias import registry
from posbias.corrections.files import FORMAT, write_files
from posbias.corrections.prompts.base import DocumentMethod, OptionMethod, PromptMethod
from posbias.corrections.prompts.voting import Ballot
from posbias.errors import InputError, brief
from posbias.scoring.picks import verdict_of
from posbias.scoring.picks.parser import Parser
from posbias.scoring.reasoning import answer_of
from posbias.values import check_count, check_numbers

T = TypeVar("T")
K = TypeVar("K", bound=PromptMethod)

METHODS: dict[str, type[PromptMethod]] = registry.loaded(
    "posbias.corrections.prompts", registry.PROMPT_METHODS, "METHOD"
)


class PromptCorrection:
    """A change to a prompt that reduces position bias. Get one from `load`.

    For documents, call `arrange` and `lead`. For the options of a multiple-choice question or a judge, call `choose`.
    """

    def __init__(self, method: str, options: Mapping[str, Any], owner: str) -> None:
        self._method, self._owner, self._change = method, owner, METHODS[method](**options)

    @property
    def method(self) -> str:
        """Its name, such as `both_ends` or `vote`."""
        return self._method

    def arrange(
        self, documents: Iterable[T], *, question: str | None = None, model: Any = None, tokenizer: Any = None
    ) -> list[T]:
        """The documents to put in the prompt, in their order.

        Args:
            documents: Any objects, ranked best first. `by_match` and `shortlist` take the definitions of tools.
            question: Those two methods and `attention` need it.
            model: The loaded model, for `attention`. It reads each document's `page_content`, or else its text.
            tokenizer: Its tokenizer.
        """
        change = self._as(DocumentMethod)
        if isinstance(documents, str | bytes):
            raise InputError("documents must be a list of documents, not one text.")
        ranked = list(documents)
        if change.reads_question and ranked:
            if question is None:
                raise InputError("This correction ranks by the words of the request. Pass it as question=.")
            return [ranked[rank] for rank in self.ranks(len(ranked), change.matches(question, ranked))]
        if not change.reads_attention or len(ranked) < 2:
            return [ranked[rank] for rank in self.ranks(len(ranked))]
        if question is None or model is None or tokenizer is None:
            raise InputError("This correction ranks by a model's attention. Pass question=, model= and tokenizer=.")
        from posbias.corrections.prompts.calibrated import calibrated_attention

        with calibrated_attention(model, tokenizer) as scores:
            paid = scores(question, [str(getattr(document, "page_content", document)) for document in ranked])
        return [ranked[rank] for rank in self.ranks(len(ranked), paid)]

    def ranks(self, count: int, scores: Sequence[float] | None = None) -> list[int]:
        """What `arrange` does to `count` documents, as their ranks from 0. `scores` rank them again first."""
        return self._as(DocumentMethod).ranked(count, scores)

    def lead(self, question: str, context: str | None = None) -> str:
        """The text to put just before the documents. It is empty unless the method is `question_first` or `repeat`.

        For `remind` and `recap`, it goes at the start of the user's last message.

        Args:
            question: The question.
            context: The arranged documents, as they stand in your prompt, for `repeat`. For `remind` and `recap` it
                has each earlier message of the user in a line.
        """
        if not isinstance(change := self._change, DocumentMethod):
            return ""
        if change.needs_context and context is None:
            raise InputError("This correction repeats the documents. Pass their text too: lead(question, context).")
        return change.opening(question, context or "")

    def choose(self, options: Sequence[T], ask: Callable[[list[T]], Any]) -> int | None:
        """The index of the option that the model picks, or None if no reply picks one or if it is a tie.

        Args:
            options: The options of one question.
            ask: Shows the model the options in the order given. It returns the reply's text, the index of the option
                picked, the list of the letters' log-probabilities, or None. `likeliest` and `prior` need that list.
        """
        change, options = self._as(OptionMethod), list(options)
        if len(options) != (count := len(change.labels)):
            raise InputError(f"This correction is for {count} options, not {len(options)}. Run fix on such questions.")
        return change.choose(options, lambda shown: self._ballot(change, ask(list(shown)), shown))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the correction into `folder`, in place of any that is there."""
        config = {"format": FORMAT, "method": self._method, "model": self._owner, "options": asdict(self._change)}
        return write_files(Path(folder).expanduser(), config)

    def _ballot(self, change: OptionMethod, answer: Any, shown: Sequence[object]) -> Ballot:
        if change.needs_probabilities and isinstance(answer, str | Integral):
            raise InputError(
                f"The correction {self._method} needs the letters' log-probabilities. Return them as a list."
            )
        if isinstance(answer, str):
            texts = list(map(str, shown)) if change.by_text else []
            if change.parser == "":
                raise InputError("This correction was proved with your own parser. Have ask return the index it picks.")
            verdict = (Parser.of(change.parser) if change.parser else verdict_of)(
                answer_of(answer), change.labels, texts
            )
            return verdict if isinstance(verdict, int) else None
        if answer is None or isinstance(answer, Integral):
            return None if answer is None else check_count("The index that ask returns", answer, 0, len(shown) - 1)
        floored = (
            [-1e4 if value == -np.inf else value for value in answer] if isinstance(answer, Iterable) else [answer]
        )
        if len(logs := check_numbers("A letter's log-probability", floored)) != len(shown):
            raise InputError(f"ask must return {len(shown)} log-probabilities, one a letter, not {brief(answer)}.")
        return np.array(logs)

    def _as(self, kind: type[K]) -> K:
        if not isinstance(self._change, kind):
            use = "arrange(documents)" if kind is OptionMethod else "choose(options, ask)"
            raise InputError(f"The correction {self._method} {registry.METHODS[self._method]}. Apply it with {use}.")
        return self._change

    def __call__(self, model: Any) -> None:
        raise InputError("This correction changes the prompt, not the model. Use its arrange, lead or choose.")

    def __repr__(self) -> str:
        return f"<posbias correction: {self._method} for {self._owner}>"
