"""The options that say who answers the prompts, which `retrieve` and `fix` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeVar

from posbias.errors import InputError
from posbias.retrieval.answerers import Answerer
from posbias.retrieval.answerers.address import Address
from posbias.retrieval.answerers.client import Client
from posbias.retrieval.answerers.dialect import LIMIT_FIELDS
from posbias.retrieval.answerers.function import Function, is_pipeline
from posbias.retrieval.answerers.server import Server
from posbias.retrieval.options import TaskOptions
from posbias.retrieval.templates import Wording, read_wording
from posbias.runs.run import Run
from posbias.values import check_count, check_number, check_object

if TYPE_CHECKING:
    from posbias.retrieval.answerers.local import Local

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T = TypeVar("T", "ModelOptions", TaskOptions)


def options_from(kind: type[T], arguments: Mapping[str, Any]) -> T:
    """Those of a command's `arguments` that belong to `kind`."""
    return kind(**{field.name: arguments[field.name] for field in fields(kind) if field.name in arguments})


@dataclass(frozen=True)
class ModelOptions:
    model: Any
    system: Wording | None
    chat_template: bool
    template_options: str | dict[str, Any] | None
    base_url: str | None
    api_key_env: str | None
    concurrency: int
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
    correction: Any = None
    influence_trials: int = 0

    @property
    def is_function(self) -> bool:
        return callable(self.model) and not hasattr(self.model, "named_modules")

    @property
    def is_pipeline(self) -> bool:
        """Whether the model is a function of a question and its documents, which builds its own prompt."""
        return self.is_function and is_pipeline(self.model)

    @property
    def is_local(self) -> bool:
        return self.base_url is None and not self.is_function

    @property
    def inputs(self) -> list[Any]:
        """What may name a file or a folder."""
        return [self.model if self.is_local else None, self.tokenizer, self.correction, self.system]

    def check(self, task: TaskOptions) -> None:
        """Refuse options that would otherwise be ignored."""
        variables = check_object("--template-options", self.template_options)
        if self.base_url is not None and not isinstance(self.model, str):
            raise InputError("--base-url needs the name that the server knows the model by. Give it as MODEL.")
        if self._extra_body and self.base_url is None:
            raise InputError(
                "--extra-body is for a server. Pass --base-url too, or --template-options for a local model."
            )
        if self.correction is not None and not self.is_local:
            raise InputError("--correction changes a local model. Leave it out, and serve the exported checkpoint.")
        if self.is_function and variables:
            raise InputError("A function has no chat template. Leave out template_options.")
        if self.is_pipeline and (self.system, task.template, task.item_template) != (None, None, None):
            raise InputError(
                "A function of a question and its documents builds its own prompt. Leave out --system, --template "
                "and --item-template."
            )
        check_count("--influence-trials", self.influence_trials, least=0)

    @property
    def _extra_body(self) -> dict[str, Any]:
        return check_object("--extra-body", self.extra_body)

    def reply_limit(self, max_new_tokens: int | None) -> int | None:
        """The limit that the user set, by that option or else as a field of the requests."""
        limits = [max_new_tokens, *map(self._extra_body.get, reversed(LIMIT_FIELDS))]
        return next((limit for limit in limits if limit is not None), None)

    def answerer(self, run: Run) -> Answerer:
        if self.is_local:
            return self.local(run)
        self._record_system(run)
        if self.base_url is None:
            return Function(run, self.model, self.tokenizer, same=self.same_function)
        variables = check_object("--template-options", self.template_options)
        body = {**({"chat_template_kwargs": variables} if variables else {}), **self._extra_body}
        address = Address(self.base_url, self.api_key_env, {k: v for k, v in body.items() if k not in LIMIT_FIELDS})
        limits = check_number("--timeout", self.timeout, least=0.001), check_count("--retries", self.retries, least=0)
        client = Client(address, self.chat_template and not address.names_completions, *limits)
        concurrency = check_count("--concurrency", self.concurrency, most=1024)
        return Server(run, client, self.model, self.tokenizer, extra_body=body, concurrency=concurrency)

    def local(self, run: Run) -> "Local":
        from posbias.engine.measuring import Machine, correction_from
        from posbias.models.source import ModelSource
        from posbias.retrieval.answerers.local import Local

        self._record_system(run)
        model = DEFAULT_MODEL if self.model is None else self.model
        return Local(
            run,
            ModelSource(model, self.tokenizer, self.revision, self.trust_remote_code),
            Machine(self.dtype, self.device, self.device_map, self.batch_size),
            correction=correction_from(self.correction),
            chat_template=self.chat_template,
            template_options=check_object("--template-options", self.template_options),
            influence_trials=self.influence_trials,
        )

    def _record_system(self, run: Run) -> None:
        run.require(
            {"system": None if self.system is None else read_wording("--system", self.system, run.warn) or None}
        )
