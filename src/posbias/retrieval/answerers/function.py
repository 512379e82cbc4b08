"""Replies from a caller's own function."""

from collections.abc import Callable, Sequence
from typing import Any

from posbias.errors import InputError, brief, function_name
from posbias.retrieval.answerers.identity import identity_of
from posbias.retrieval.counting import ruler_of
from posbias.runs.run import Run
from posbias.storage.rows import Row


class Function:
    margin = 256

    def __init__(self, run: Run, function: Callable[[str], str | None], tokenizer: Any, *, same: bool) -> None:
        """`same` is the caller's word that the run's saved replies hold for this function."""
        self._run, self._function, self.ruler = run, function, ruler_of(tokenizer)
        name, identity = function_name(function), identity_of(function)
        run.require({"tokens_estimated": tokenizer is None})
        if not same or "base_url" in run.earlier or "weights" in run.earlier:
            run.require({"model": name})
        if run.measured.rows and not same:
            if run.earlier.get("function", identity.digest) != identity.digest:
                raise InputError(
                    f"The output folder holds the replies of another function: the code of {name}, or a value that it "
                    "uses, has changed. Name another folder, pass overwrite=True to start afresh, or pass "
                    "same_function=True if the saved replies still hold."
                )
            if "function" not in run.earlier or not identity.complete:
                run.warn(
                    f"The saved replies of {name} are reused. posbias cannot see all that it depends on, so pass "
                    "overwrite=True if it now answers differently."
                )
        run.settings.update(model=name, function=identity.digest)

    def prepared(self, prompt: Row) -> Row:
        return prompt

    def room(self, prompts: Sequence[Row]) -> None:
        return None

    def answer(self, prompts: Sequence[Row], max_new_tokens: int) -> None:
        left = self._run.missing(prompts, "reply")
        self._run.collect(prompts, self._run.shared_out(prompts, left, self._reply), left=len(left), label="Asking")

    def _reply(self, prompt: Row) -> Row:
        text = self._function(prompt["prompt"])
        if not isinstance(text, str | None):
            raise InputError(f"The model function must return text or None, not {brief(text)}.")
        return {"reply": text or "", "ended": "empty" if text is None else "stop"}
