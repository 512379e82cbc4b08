"""Replies from a caller's own function: of a prompt, or a whole pipeline of a question and its documents."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from posbias.accuracy.identity import identity_of
from posbias.accuracy.readers.base import Decoding, Reader, ReaderOptions, Replies, after_system
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.errors import InputError, function_name
from posbias.runs.logbook import Logbook
from posbias.schema import Row


def _is_pipeline(function: Callable[..., object]) -> bool:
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


class Function(Reader):
    @staticmethod
    def accepts(options: ReaderOptions) -> bool:
        return callable(options.model) and not hasattr(options.model, "named_modules")

    @classmethod
    def check(cls, options: ReaderOptions, task: TaskOptions) -> None:
        super().check(options, task)
        if options.variables:
            raise InputError("A function has no chat template. Leave out template_options.")
        if _is_pipeline(options.model) and (options.system, task.template, task.item_template) != (None, None, None):
            raise InputError(
                "A function of a question and its documents builds its own prompt. Leave out --system, --template "
                "and --item-template."
            )

    def __init__(self, logbook: Logbook, options: ReaderOptions, task: Task) -> None:
        super().__init__(logbook, options, task)
        self.name, self.builds_prompt = str(function_name(options.model)), _is_pipeline(options.model)
        self._documents: dict[tuple[int, str], list[Any]] = {}
        identity, earlier = identity_of(options.model), logbook.recall("function")
        if not (options.same_function and earlier):
            logbook.require(model=self.name)
        if logbook.is_resumed and not options.same_function and earlier != identity:
            raise InputError(
                f"The output folder holds the replies of another function: the code of {self.name}, or a value that it "
                "uses, has changed. Name another folder, pass overwrite=True to start afresh, or pass "
                "same_function=True if the saved replies still hold."
            )
        logbook.note(model=self.name, function=identity)

    def prepared(self, prompt: Row) -> Row:
        """A pipeline's documents can be any objects, so they are kept here."""
        if self.builds_prompt:
            originals = [getattr(item, "original", item) for item in prompt["documents"]]
            self._documents[prompt["document"], prompt["prompt"]] = originals
        return super().prepared(prompt)

    def text(self, prompt: Row) -> Any:
        if not self.builds_prompt:
            return self.options.model(after_system(self.system, prompt["prompt"]))
        documents = copy.deepcopy(self._documents[prompt["document"], prompt["prompt"]])  # it may change what it gets
        return self.options.model(prompt["question"], documents)

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        if self.builds_prompt:  # only the first process has the documents
            for index in left:
                reply = self.logbook.team.first(partial(self._reply, prompts[index]))
                yield {index: self.metered(prompts[index], reply)}
        else:
            yield from super().replies(prompts, left, decoding)

    def _reply(self, prompt: Row) -> Row:
        """A function need not be ready for a prompt with one item or none, and the run stands without those."""
        try:
            return super()._reply(prompt)
        except Exception as error:  # the caller's code can raise anything
            if not prompt.get("is_baseline"):
                raise
            return {"reply": "", "ended": "failed", "error": f"the function raised {type(error).__name__}"}

    def recheck(self, saved: Sequence[Row], seed: int, *, is_gate: bool = False) -> None:
        if is_gate or not self.options.same_function:
            super().recheck(saved, seed)


READER = Function
