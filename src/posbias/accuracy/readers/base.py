"""A reader turns prompts into replies. It says what those depend on, and never scores them or sees a run's rows."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from posbias.accuracy.budget import NOT_SENT, Budget, Load, Meter
from posbias.accuracy.counting import Ruler, ruler_of
from posbias.accuracy.readers.recheck import check_unchanged
from posbias.accuracy.tasks.base import Task, TaskOptions
from posbias.accuracy.tasks.templates import TextOrFile, read_wording
from posbias.accuracy.tasks.trials import Trial
from posbias.errors import InputError, NotApplicable
from posbias.runs.logbook import Logbook
from posbias.schema import Row
from posbias.values import check_count, check_object

Replies: TypeAlias = Generator[Mapping[int, Row], None, None]
"""They come in batches and in any order, under the indices of their prompts."""

AT_A_TIME = 4
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
REPLY_FIELDS = (
    *("reply", "ended", "error", "log_probability", "label_log_probabilities"),
    *("server_tokens", "server_reply_tokens", "fewest_tokens", "prompt_cut", "max_new_tokens"),
)


@dataclass(frozen=True)
class ReaderOptions:
    """These are the options of `retrieve` and `fix` that say who replies, as the caller gave them."""

    model: Any
    system: TextOrFile | None
    chat_template: bool
    template_options: str | dict[str, Any] | None
    max_new_tokens: int | None
    base_url: str | None
    api_key_env: str | None
    concurrency: int | None
    timeout: float
    retries: int
    extra_body: str | dict[str, Any] | None
    same_function: bool
    tokenizer: Any
    batch_size: int | str
    dtype: Any
    device: Any
    device_map: Any
    revision: str | None
    trust_remote_code: bool
    budget: Budget
    has_set_trials: bool
    """Whether the user has said how many trials to ask, so that no default budget applies."""
    correction: Any = None
    meter: Meter | None = None
    """A reader that works for another counts on that one's."""

    @property
    def variables(self) -> dict[str, Any]:
        return check_object("--template-options", self.template_options)

    @property
    def body(self) -> dict[str, Any]:
        return check_object("--extra-body", self.extra_body)

    def at_a_time(self, default: int) -> int:
        return check_count("--concurrency", default if self.concurrency is None else self.concurrency, most=1024)

    @property
    def reply_limit(self) -> int | None:
        """This is the limit that the user set, by its option or else as a field of the requests."""
        limits = [self.max_new_tokens, *map(self.body.get, reversed(LIMIT_FIELDS))]
        return next((limit for limit in limits if limit is not None), None)


@dataclass(frozen=True)
class Decoding:
    limit: int
    """A reply may take so many tokens."""
    is_fixed: bool
    """Otherwise a reply that is cut before its answer is asked again with more room."""
    longest: int
    """No prompt of the run has more tokens."""
    may_be_rejected: bool = False
    """Whether a server that fails all of these prompts, and still answers others, is a finding and no fault."""
    is_bare: bool = False
    """Whether the probabilities may be left out. A local model then gives the `reply_tokens`."""


def after_system(system: str | None, text: str) -> str:
    """Give the one text for a model that takes no messages."""
    return f"{system}\n\n{text}" if system else text


class Reader:
    """A subclass defines `accepts`, sets its `name`, and defines either `text` or `replies`."""

    has_weights: ClassVar[bool] = False
    """Whether this is a `Local`. The replies of all others count as paid for."""
    has_limit: ClassVar[bool] = False
    """Whether it keeps to the limit of a `Decoding`, and can give log-probabilities."""

    name: str
    model: Any = None
    """A local reader has its model here while it is `opened`."""
    margin = 256
    """A reply should be allowed so many tokens beyond those of its answer."""
    opens_reasoning = False
    """Whether each reply begins inside a think block."""
    default_budget = 6_000_000
    """Without a number of trials or a budget, a run takes at most so many tokens."""
    checks = 0
    """It may send so many requests, each as long as the longest prompt, to check a batch of replies."""
    builds_prompt = False
    """Whether it takes the question and the documents, in place of our prompt."""

    @staticmethod
    def accepts(options: ReaderOptions) -> bool:
        raise NotImplementedError

    @classmethod
    def check(cls, options: ReaderOptions, task: TaskOptions) -> None:
        """Refuse options that would otherwise be ignored, before any work."""
        if options.body and options.base_url is None:
            raise InputError(
                "--extra-body is for a server. Pass --base-url too, or --template-options for a local model."
            )
        if options.correction is not None and not cls.has_weights:
            raise InputError("--correction changes a local model. Leave it out, and serve the exported checkpoint.")

    def __init__(self, logbook: Logbook, options: ReaderOptions, task: Task) -> None:
        self.logbook, self.options, self.task = logbook, options, task
        self.system = None if options.system is None else read_wording("--system", options.system, logbook.warn) or None
        self.is_estimating = options.tokenizer is None and not self.has_weights
        default = None if options.has_set_trials else self.default_budget
        self.meter = options.meter or Meter(logbook, options.budget, default)
        logbook.require(system=self.system)
        if not self.has_weights:
            logbook.require(tokens_estimated=self.is_estimating)
            self.ruler: Ruler = ruler_of(options.tokenizer).after(self.system)

    def calibrate(self, trial: Trial) -> bool:
        """Adjust the ruler to the text of `trial`, which may take requests. Say whether it has changed."""
        return False

    def prepared(self, prompt: Row) -> Row:
        """Give the prompt as it is saved, with whatever else is needed to ask it."""
        return {name: value for name, value in prompt.items() if name != "documents"}

    def room(self, prompts: Sequence[Row]) -> int | None:
        """Give the most tokens that can follow the longest prompt, if that is known."""
        return None

    def opened(self) -> AbstractContextManager[object]:
        """All replies are asked for within this."""
        return nullcontext()

    def text(self, prompt: Row) -> str | None:
        raise NotImplementedError

    def replies(self, prompts: Mapping[int, Row], left: Sequence[int], decoding: Decoding) -> Replies:
        """Give each prompt that is `left` a `reply`, and how that `ended`. Every process of a team gets them all.

        It ends by itself (`stop`), at a token limit (`limit`, or `cut_off` for a chat server, whose model should have
        stopped), or is `empty`, `refused`, `filtered`, or `failed` with an `error`. Where a prompt has `labels`, the
        reply also has their `label_log_probabilities`, if those can be had.
        """
        for index, reply in self.logbook.team.shared(left, lambda index: self._reply(prompts[index])):
            yield {index: self.metered(prompts[index], reply)}

    def metered(self, prompt: Row, reply: Row) -> Row:
        if reply["ended"] != "failed":
            self.meter.add(prompt, self.ruler.count(reply["reply"]))
        return reply

    def _reply(self, prompt: Row) -> Row:
        if not self.meter.allows(Load.of([prompt])):
            return NOT_SENT
        return self._as_reply(self.text(prompt))

    def _as_reply(self, text: str | None) -> Row:
        return {"reply": text or "", "ended": "empty" if text is None else "stop"}

    def attention(self) -> AbstractContextManager[Callable[[str, Sequence[str]], list[float]]]:
        """Within this, a function gives the calibrated attention that a question pays each of its documents."""
        raise NotApplicable("it needs a local model")

    def reviewed(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Give those of the answered rows that change once all are seen together."""
        return []

    def masked(self, row: Row) -> Row:
        """Give a row as it may be saved or shown, without secrets."""
        return row

    def without_secrets(self) -> dict[str, Any]:
        """Give those options that hold secrets, as they may be shown."""
        return {}

    def recheck(self, saved: Sequence[Row], seed: int, *, is_gate: bool = False) -> None:
        """Refuse the `saved` replies unless they would be the same now. Their prompts have been `prepared`."""
        self._recheck(saved, seed, lambda rows: [self.metered(row, self._reply(row)) for row in rows])

    def _recheck(self, saved: Sequence[Row], seed: int, ask: Callable[[Sequence[Row]], list[Row]]) -> None:
        def again(rows: Sequence[Row]) -> list[Row]:
            return [self.masked({**row, **reply}) for row, reply in zip(rows, ask(rows), strict=True)]

        is_right, noun = self.task.is_roughly_right, type(self).__name__.lower()
        self.logbook.team.first(lambda: check_unchanged(saved, again, is_right, noun, seed, self.logbook.tell))
