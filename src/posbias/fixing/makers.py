"""How each method's correction is found: fitted with gradients, or searched for among a few settings."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import product
from statistics import mean
from typing import Any

import numpy as np
import peft
import torch
from transformers.pytorch_utils import Conv1D

from posbias.corrections.bias import Bias
from posbias.corrections.folding import Call, first_inputs
from posbias.corrections.gains import Gains
from posbias.corrections.lora import Lora
from posbias.corrections.method import Method
from posbias.corrections.rope import Rope
from posbias.fixing.fitting import Fit
from posbias.measure.profile import ProfileMeasurement
from posbias.measure.rollout import Rollout
from posbias.models.blocks import Untappable
from posbias.models.subject import tapped
from posbias.models.tap import working_route
from posbias.runs.progress import progress

_GAINS_RATE = 0.025
_LORA_RANK, _LORA_RATE, _LORA_WIDTH = 8, 0.008, 576
_UNADAPTED = 0.4
"""The share of the attention layers, from the first on, that get no adapter and need no backward pass."""
_RATIOS, _STRENGTHS = (1.1, 1.2, 1.5), (0.1, 0.25, 0.5)
SEARCHED_SETTINGS, SEARCH_LESSONS = 6, 8


def _switch(method: Method, model: torch.nn.Module) -> Callable[[bool], AbstractContextManager[object]]:
    return lambda on: method.applied(model) if on else nullcontext()


def _gains(fit: Fit) -> Method:
    model = fit.objective.model
    gains = Gains.zero(model)
    if lacking := sum(not layer["query"] for layer in gains.options["layers"]):
        fit.run.warn(f"In {lacking} layers no module scales the query alone, so only the heads' outputs get gains.")
    values = [value.requires_grad_() for value in gains.values.values() if value.is_floating_point()]
    fit("gains", values, _switch(gains, model), _GAINS_RATE)
    return Gains(gains.options, {name: value.detach() for name, value in gains.values.items()})


@contextmanager
def adapter_on(model: Any, seed: int) -> Iterator[Any]:
    """The model with a new adapter of PEFT on the linear layers of its later attention modules."""
    attending = working_route(model)[1]
    inner = {module for late in attending[int(_UNADAPTED * len(attending)) :] for module in late.modules()}
    linear = {name: m for name, m in model.named_modules() if m in inner and isinstance(m, torch.nn.Linear | Conv1D)}
    calls = first_inputs(model, list(linear))
    targets = {name: module for name, module in linear.items() if name in calls and _is_whole(module, calls[name])}
    if not targets:
        raise Untappable("its attention modules have no plain linear layers")
    if any(getattr(module, "lora_A", None) for module in model.modules()):
        raise Untappable("it has an adapter that is not merged into it")
    transposed = any(isinstance(module, Conv1D) for module in targets.values())
    config = peft.LoraConfig(r=_LORA_RANK, lora_alpha=_LORA_RANK, target_modules=[*targets], fan_in_fan_out=transposed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        adapted = peft.get_peft_model(model, config)
    try:
        yield adapted
    finally:
        adapted.unload()


@torch.no_grad()
def _is_whole(layer: Any, call: Call) -> bool:
    """Some subclasses of a linear layer split their outputs into groups, which an adapter does not."""
    args, kwargs = call
    return bool(layer(*args, **kwargs).shape[-1] == (layer.nf if isinstance(layer, Conv1D) else layer.out_features))


def _lora(fit: Fit) -> Method:
    model = fit.objective.model
    # A step of Adam moves an output by about the rate times the number of inputs.
    rate = _LORA_RATE * min(_LORA_WIDTH / model.get_input_embeddings().weight.shape[1], 1)
    with adapter_on(model, fit.objective.seed) as adapted:
        values = [weight for weight in adapted.parameters() if weight.requires_grad]
        fit("lora", values, lambda on: nullcontext() if on else adapted.disable_adapter(), rate)
        return Lora.of_adapter(model)


def _best(fit: Fit, name: str, settings: Iterable[Method]) -> Method:
    """The setting with the lowest loss on finding items. Whether it beats no change is for the validation to say."""
    objective, methods = fit.objective, list(settings)
    with progress(f"Searching {name}", len(methods), quiet=fit.run.quiet) as advance, torch.no_grad():

        def loss(method: Method) -> float:
            switch = _switch(method, objective.model)
            found = mean(objective.loss("finding", step, switch) for step in range(SEARCH_LESSONS))
            advance(1)
            return found

        return methods[fit.run.team.first(lambda: int(np.argmin(list(map(loss, methods)))))]


def _rope(fit: Fit) -> Method:
    model = fit.objective.model
    layers = len(working_route(model)[1])
    firsts = dict.fromkeys((min(2, layers - 1), layers // 2))
    return _best(fit, "rope", (Rope.of(model, ratio, first) for ratio, first in product(_RATIOS, firsts)))


def _bias(fit: Fit) -> Method:
    model, tokens = fit.objective.model, np.array(fit.objective.texts[0])
    with tapped(model, tokens, "The model") as subject:
        alike = [{"tokens": np.array(text)} for text in fit.objective.texts if len(text) == len(tokens)][:4]
        measurement, layers = ProfileMeasurement(subject, Rollout("contribution")), len(subject.attention_layers())
        rollout = np.mean([measurement([prompt]).rows[0]["adaptive"] for prompt in alike], axis=0)
    lasts = dict.fromkeys(max(layers // share, 1) for share in (4, 2))
    return _best(
        fit, "bias", (Bias.of(model, rollout, strength, last) for strength, last in product(_STRENGTHS, lasts))
    )


MAKERS: dict[str, Callable[[Fit], Method]] = {"gains": _gains, "lora": _lora, "rope": _rope, "bias": _bias}
FITTED = ("gains", "lora")
