"""Replies from a caller's own function: of a prompt, or a whole pipeline of a question and its documents."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from posbias.errors import InputError, brief, function_name
from posbias.retrieval.answerers import after_system
from posbias.retrieval.answerers.identity import identity_of
from posbias.retrieval.answerers.recheck import check_unchanged
from posbias.retrieval.counting import ruler_of
from posbias.runs.run import Run
from posbias.storage.rows import Measured, Row


def is_pipeline(function: Callable[..., object]) -> bool:
    """Whether it cannot be called with a prompt alone, and can with a question and documents."""

    def takes(count: int) -> bool:
        try:
            inspect.signature(function).bind(*[""] * count)
        except TypeError:
            return False
        except ValueError:  # some built-in functions have no signature
            return count == 1
        return True

    if not takes(1) and not takes(2):
        raise InputError("The model function must take a prompt, or else a question and a list of documents.")
    return not takes(1)


class Function:
    margin = 256

    def __init__(self, run: Run, function: Callable[..., str | None], tokenizer: Any, *, same: bool) -> None:
        """`same` is the caller's word that the run's saved replies hold for this function."""
        self._run, self._function, self._system = run, function, run.settings.get("system")
        self.ruler, self._is_pipeline = ruler_of(tokenizer).after(self._system), is_pipeline(function)
        self._documents: dict[tuple[int, str], list[Any]] = {}
        name, identity = function_name(function), identity_of(function)
        run.require({"tokens_estimated": tokenizer is None})
        if not same or "base_url" in run.earlier or "weights" in run.earlier:
            run.require({"model": name})
        if run.measured.rows and not same and run.earlier.get("function") != identity:
            raise InputError(
                f"The output folder holds the replies of another function: the code of {name}, or a value that it "
                "uses, has changed. Name another folder, pass overwrite=True to start afresh, or pass "
                "same_function=True if the saved replies still hold."
            )
        run.settings.update(model=name, function=identity)
        self._is_vouched_for = same

    def prepared(self, prompt: Row) -> Row:
        """A pipeline's documents can be any objects, so they stay out of the rows."""
        if self._is_pipeline:
            originals = [getattr(item, "original", item) for item in prompt.pop("documents")]
            self._documents[prompt["document"], prompt["prompt"]] = originals
        return prompt

    def room(self, prompts: Sequence[Row]) -> None:
        return None

    def recheck(self, saved: Sequence[Row], *, is_gate: bool = False) -> None:
        def again(rows: Sequence[Row]) -> list[Row]:
            return [{**row, **self._reply(row)} for row in rows]

        if is_gate or not self._is_vouched_for:
            self._run.team.first(lambda: check_unchanged(self._run, saved, again, "function"))

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        run, left = self._run, self._run.missing(prompts, "reply")
        if not self._is_pipeline:
            run.collect(prompts, run.shared_out(prompts, left, self._reply), left=len(left), label="Asking")
            return

        def ask() -> Measured:
            run.collect(prompts, ((i, self._reply(prompts[i])) for i in left), left=len(left), label="Asking")
            return run.measured

        run.measured = run.team.first(ask)  # only the first process has the documents

    def _reply(self, prompt: Row) -> Row:
        if self._is_pipeline:  # it may change what it gets
            documents = copy.deepcopy(self._documents[prompt["document"], prompt["prompt"]])
            text = self._function(prompt["question"], documents)
        else:
            text = self._function(after_system(self._system, prompt["prompt"]))
        if not isinstance(text, str | None):
            raise InputError(f"The model function must return text or None, not {brief(text)}.")
        return {"reply": text or "", "ended": "empty" if text is None else "stop"}
