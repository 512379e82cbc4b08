"""The self-checks that stand between a model and its rollout. `layout` checks that `r + a` is the stream."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from posbias.errors import InputError, first_line
from posbias.models.anatomy.layout import Layer, find_layers
from posbias.models.anatomy.paths import Paths, side_path
from posbias.models.blocks import Untappable, find_blocks, recomputing
from posbias.models.calling import embeddings_of, logits_of
from posbias.models.dtypes import dtype_name, relative_error
from posbias.models.families.config import not_causal
from posbias.models.memory import is_offloaded, is_out_of_memory
from posbias.models.patching import on_input
from posbias.models.tap.attention import Attention, centred
from posbias.models.tap.routing import DENSE, LEAN, implementation, routed

SHORT, LONG = 24, 1024
"""Tokens for the checks of structure, and for the comparison with the model's own n × n attention."""


def check_gradients(model: nn.Module, tokens: Tensor, name: str) -> None:
    """Refuse a model that gives no gradients at its embeddings, or that is not causal."""
    tokens = tokens[:1, :SHORT]
    try:
        with recomputing(_offloaded_blocks(model, tokens)):
            with embeddings_of(model, tokens) as found:
                logits = logits_of(model, tokens)
            (gradient,) = torch.autograd.grad(logits[0, -2].float().logsumexp(dim=-1), found[0])
    except Exception as error:  # each quantiser and family fails in its own way
        if is_out_of_memory(error):
            raise
        if getattr(model, "is_quantized", False) or "require grad" in str(error) or "not have been used" in str(error):
            raise InputError(
                f"{name} gives no gradients for its input embeddings, as is common with quantised weights. "
                "Use the model's unquantised weights."
            ) from error
        raise InputError(
            f"{name} does not run as a causal language model on token ids ({first_line(error)}). "
            "Check that it works in transformers with this --dtype and --device."
        ) from error
    if not gradient.isfinite().all():
        raise non_finite(gradient.dtype)
    if (wide := gradient.cpu().double())[0, -1].norm() > 1e-6 * wide.norm():
        raise not_causal(name)


def _offloaded_blocks(model: nn.Module, tokens: Tensor) -> list[nn.Module]:
    try:
        return find_blocks(model, tokens) if is_offloaded(model) else []
    except Untappable:
        return []


def non_finite(dtype: torch.dtype) -> InputError:
    remedy = "Pass --dtype float32." if dtype.itemsize < 4 else "Check the weights for NaN or infinity."
    return InputError(f"The gradients are not finite in {dtype_name(dtype)}. {remedy}")


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    """A family that a check does not fit can fail anywhere. That is a refusal, and no crash."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Untappable) or is_out_of_memory(error):
            raise
        raise Untappable(f"{reason} ({first_line(error)})") from error


def checked_layers(model: nn.Module, blocks: Sequence[nn.Module], tokens: Tensor) -> tuple[str, list[Layer]]:
    """The route and the layers of a model that passes every check on the first of `tokens`."""
    reasons = []
    for route in (LEAN, DENSE):
        try:
            with failing_as("its attention cannot be tapped"):
                layers = find_layers(model, blocks, tokens[:1, :SHORT], route)
                _check_attention(model, tokens[:1, :LONG], route, layers)
                _check_paths(model, tokens[:1, :SHORT], route, layers)
        except Untappable as reason:
            reasons.append(str(reason))
        else:
            return route, layers
    raise Untappable(reasons[-1])


def _check_attention(model: nn.Module, tokens: Tensor, route: str, layers: list[Layer]) -> None:
    """Our probabilities times values equal the projection's input under the model's own eager attention."""
    expected: list[Tensor] = []
    with ExitStack() as stack, implementation(model, "eager"), torch.no_grad():
        for layer in layers:
            stack.enter_context(on_input(layer.projection, lambda x: expected.append(x.clone())))
        own_logits = logits_of(model, tokens, last=1)
    remaining = iter(enumerate(expected, 1))

    def attend(_: nn.Module, attention: Attention) -> Tensor:
        number, theirs = next(remaining)
        ours = attention.weighted_values()
        theirs = theirs.view(1, ours.shape[2], ours.shape[1], -1).transpose(1, 2).to(ours)
        # The model rounds its scores, which matters where they are large: allow a few times that effect.
        allowed = _tolerance(ours.dtype) + 3 * relative_error(_rounded_otherwise(attention, ours), ours)
        if not max(relative_error(ours, theirs), relative_error(attention.output(), theirs)) <= allowed:
            raise Untappable(f"in layer {number}, probabilities times values differ from the model's own attention")
        return theirs  # so that rounding does not pile up over the layers

    with routed(model, route, attend), torch.no_grad():
        logits = logits_of(model, tokens, last=1)
    if not relative_error(logits, own_logits) <= _tolerance(logits.dtype):
        raise Untappable("its output changes when its attention is tapped")


def _rounded_otherwise(attention: Attention, values: Tensor) -> Tensor:
    if (dtype := attention.value.dtype).itemsize < 4:
        return attention.weighted_values(rounded_to=dtype)
    is_plain = not attention.softcap and attention.sinks is None
    return replace(attention, key=centred(attention.key)).weighted_values() if is_plain else values


def _tolerance(dtype: torch.dtype) -> float:
    return max(2 * torch.finfo(dtype).eps, 1e-3)


def _check_paths(model: nn.Module, tokens: Tensor, route: str, layers: list[Layer]) -> None:
    """With attention's output held fixed, each stage reads only the stream just before it, at its own position.

    This finds what the other checks cannot see: convolutions, state-space branches, values shared between
    layers, and inputs that skip layers.
    """
    paths = Paths([layer.block for layer in layers])

    def attend(_: nn.Module, attention: Attention) -> Tensor:
        paths.note(attention.value[:, :, -1])
        return attention.detached().output()

    with routed(model, route, attend):
        readings = paths.follow(model, tokens)
    for reading in readings:
        if reading.reads != {reading.stage}:
            raise side_path(reading.place)
        if reading.mixes:
            raise Untappable(f"{reading.place} mixes positions outside attention (a hybrid or convolution layer)")
