"""Replies from a caller's own function: of a prompt, or a whole pipeline of a question and its documents."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

from posbias.accuracy.budget import Load
from posbias.accuracy.identity import identity_of
from posbias.accuracy.readers.base import AT_A_TIME, Decoding, Reader, ReaderOptions, Replies, after_system
from posbias.accuracy.readers.calling import function_named, is_async, names_function, result_of
from posbias.accuracy.readers.returned import reply_from
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.dialogue import Dialogue, messages_of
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


def _function(options: ReaderOptions) -> Callable[..., Any]:
    return function_named(options.model) if isinstance(options.model, str) else options.model


class Function(Reader):
    @staticmethod
    def accepts(options: ReaderOptions) -> bool:
        return names_function(options.model) or (
            callable(options.model) and not hasattr(options.model, "named_modules")
        )

    @classmethod
    def check(cls, options: ReaderOptions, task: TaskOptions) -> None:
        super().check(options, task)
        if options.variables:
            raise InputError("A function has no chat template. Leave out template_options.")
        has_wording = (options.system, task.template, task.item_template) != (None, None, None)
        if _is_pipeline(_function(options)) and has_wording:
            raise InputError(
                "A function of a question and its documents builds its own prompt. Leave out --system, --template "
                "and --item-template."
            )

    def __init__(self, logbook: Logbook, options: ReaderOptions, task: Task) -> None:
        super().__init__(logbook, options, task)
        self._function = function = _function(options)
        self.name = options.model if isinstance(options.model, str) else str(function_name(function))
        self.builds_prompt = _is_pipeline(function)
        self._at_a_time = options.at_a_time(AT_A_TIME if is_async(function) else 1)  # a plain one may not bear threads
        self._documents: dict[tuple[int, str], list[Any]] = {}
        identity, earlier = identity_of(function), logbook.recall("function")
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
            text = after_system(self.system, str(prompt["prompt"]))
            if "messages" in prompt:
                text = Dialogue.of(text, *copy.deepcopy((messages_of(prompt, self.system), prompt.get("tools", []))))
            return result_of(self._function(text))
        documents = copy.deepcopy(self._documents[prompt["document"], prompt["prompt"]])  # it may change what it gets
        return result_of(self._function(str(prompt["question"]), documents))

    def _as_reply(self, text: Any) -> Row:
        text = getattr(text, "output_text", text)  # as in OpenAI's Responses
        return super()._as_reply(text) if isinstance(text, str | None) else reply_from(text)

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        if self._at_a_time > 1:
            arrivals = self._side_by_side(prompts, deque(left))
        elif self.builds_prompt:
            arrivals = ({index: self.metered(prompts[index], self._reply(prompts[index]))} for index in left)
        else:
            return super().replies(prompts, left, decoding)
        return self.logbook.team.from_first(arrivals)  # only that process has the documents

    def _side_by_side(self, prompts: Mapping[int, Row], waiting: deque[int]) -> Replies:
        """If a call raises, those that are under way are still saved."""
        flying: dict[Future[Row], int] = {}
        failure: BaseException | None = None
        pool = ThreadPoolExecutor(self._at_a_time)
        try:
            while flying or (waiting and not failure):
                while waiting and not failure and len(flying) < self._at_a_time:
                    if flying and not self.meter.allows(Load.of(prompts[at] for at in (*flying.values(), waiting[0]))):
                        break
                    flying[pool.submit(copy_context().run, self._reply, prompts[waiting[0]])] = waiting[0]
                    waiting.popleft()
                for call in wait(flying, return_when=FIRST_COMPLETED).done:
                    index, failure = flying.pop(call), failure or call.exception()
                    if not call.exception():
                        yield {index: self.metered(prompts[index], call.result())}
        finally:
            pool.shutdown(wait=False)
        if failure:
            raise failure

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
