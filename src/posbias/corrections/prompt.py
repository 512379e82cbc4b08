"""A correction that changes the prompt and not the model, and so needs no torch."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from posbias.corrections.files import FORMAT, write_files
from posbias.corrections.ordering import Curve, best_order
from posbias.corrections.voting import Ballot, vote
from posbias.errors import InputError, brief
from posbias.replies.picks import picked
from posbias.replies.reasoning import answer_of
from posbias.values import check_count, check_numbers

T = TypeVar("T")

FOR_DOCUMENTS = {
    "both_ends": "puts the best documents at both ends, and the worst in the middle",
    "reorder": "puts the best documents where the measured curve is highest",
    "fewer": "keeps the better half of the documents",
    "fewest": "keeps only the best few documents",
    "question_first": "also puts the question before the documents",
    "attention": "ranks the documents again, by the model's calibrated attention",
}
FOR_OPTIONS = {
    "vote": "asks once for each rotation of the options, and takes a vote",
    "likeliest": "takes the letter with the highest probability, instead of reading the reply",
    "prior": "takes the likeliest letter after subtracting each letter's own appeal",
}
PROMPT_METHODS = {**FOR_DOCUMENTS, **FOR_OPTIONS}
_NEEDED = {
    "reorder": ("depths", "values"),
    **dict.fromkeys(("fewer", "fewest"), ("keep",)),
    "question_first": ("lead",),
    **dict.fromkeys(("vote", "likeliest"), ("labels", "by_text")),
    "prior": ("labels", "by_text", "prior"),
}


class PromptCorrection:
    """A change to a prompt that reduces position bias. Get one from `load`.

    For documents, call `arrange` and `lead`. For the options of a multiple-choice question or a judge, call `choose`.
    """

    def __init__(self, method: str, options: Mapping[str, Any], owner: str) -> None:
        if lacking := [name for name in _NEEDED.get(method, ()) if name not in options]:
            raise ValueError(f"its options lack {lacking[0]}")
        self._method, self._options, self._owner = method, dict(options), owner

    @property
    def method(self) -> str:
        """Its name, such as `both_ends` or `vote`."""
        return self._method

    def arrange(
        self, documents: Iterable[T], *, question: str | None = None, model: Any = None, tokenizer: Any = None
    ) -> list[T]:
        """The documents to put in the prompt, in their order.

        Args:
            documents: Any objects, ranked best first.
            question: Only the method `attention` needs this and the next two.
            model: The loaded model. It reads each document's `page_content`, or else the document as text.
            tokenizer: Its tokenizer.
        """
        self._check_kind(FOR_DOCUMENTS, "choose(options, ask)")
        if isinstance(documents, str | bytes):
            raise InputError("documents must be a list of documents, not one text.")
        ranked = list(documents)
        if self._method != "attention" or len(ranked) < 2:
            return [ranked[rank] for rank in self.ranks(len(ranked))]
        if question is None or model is None or tokenizer is None:
            raise InputError("This correction ranks by a model's attention. Pass question=, model= and tokenizer=.")
        from posbias.measure.calibrated import calibrated_attention

        with calibrated_attention(model, tokenizer) as scores:
            paid = scores(question, [str(getattr(document, "page_content", document)) for document in ranked])
        return [ranked[rank] for rank in self.ranks(len(ranked), paid)]

    def ranks(self, count: int, scores: Sequence[float] | None = None) -> list[int]:
        """What `arrange` does to `count` documents, as their ranks from 0. `scores` rank them again first."""
        ranks = list(range(count)) if scores is None else np.argsort(np.negative(scores), kind="stable").tolist()
        if self._method == "both_ends":
            return [*ranks[::2], *reversed(ranks[1::2])]
        if "depths" in self._options and count > 1:
            curve = Curve(np.array(self._options["depths"]), np.array(self._options["values"]))
            return [ranks[rank] for rank in best_order(curve, np.ones(count))]
        return ranks[: self._options.get("keep")]

    def lead(self, question: str) -> str:
        """The text to put just before the documents. It is empty unless the method is `question_first`."""
        return str(self._options.get("lead", "")).replace("{question}", question)

    def choose(self, options: Sequence[T], ask: Callable[[list[T]], Any]) -> int | None:
        """The index of the option that the model picks, or None if no reply picks one.

        Args:
            options: The options of one question.
            ask: Shows the model the options in the order given. It returns the reply's text, the index of the option
                picked, the list of the letters' log-probabilities, or None. `likeliest` and `prior` need that list.
        """
        self._check_kind(FOR_OPTIONS, "arrange(documents)")
        options, count = list(options), len(self._options["labels"])
        if len(options) != count:
            raise InputError(f"This correction is for {count} options, not {len(options)}. Run fix on such questions.")
        if self._method == "vote":
            rotations = ([*options[turn:], *options[:turn]] for turn in range(count))
            return vote(list(map(str, options)), [self._ballot(ask(list(shown)), shown) for shown in rotations])
        answer = ask(list(options))
        if isinstance(answer, str | Integral):
            raise InputError(
                f"The correction {self._method} needs the letters' log-probabilities. Return them as a list."
            )
        logs = self._ballot(answer, options)
        return None if logs is None else int(np.argmax(np.subtract(logs, self._options.get("prior", 0))))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the correction into `folder`, in place of any that is there."""
        config = {"format": FORMAT, "method": self._method, "model": self._owner, "options": self._options}
        return write_files(Path(folder).expanduser(), config)

    def _ballot(self, answer: Any, shown: Sequence[object]) -> Ballot:
        if isinstance(answer, str):
            texts = list(map(str, shown)) if self._options["by_text"] else []
            return picked(answer_of(answer), self._options["labels"], texts)
        if answer is None or isinstance(answer, Integral):
            return None if answer is None else check_count("The index that ask returns", answer, 0, len(shown) - 1)
        floored = (
            [-1e4 if value == -np.inf else value for value in answer] if isinstance(answer, Iterable) else [answer]
        )
        if len(logs := check_numbers("A letter's log-probability", floored)) != len(shown):
            raise InputError(f"ask must return {len(shown)} log-probabilities, one a letter, not {brief(answer)}.")
        return np.array(logs)

    def _check_kind(self, methods: Mapping[str, str], other: str) -> None:
        if self._method not in methods:
            raise InputError(f"The correction {self._method} {PROMPT_METHODS[self._method]}. Apply it with {other}.")

    def __call__(self, model: Any) -> None:
        raise InputError("This correction changes the prompt, not the model. Use its arrange, lead or choose.")

    def __repr__(self) -> str:
        return f"<posbias correction: {self._method} for {self._owner}>"
