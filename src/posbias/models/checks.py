"""The self-checks that stand between a model and its rollout. `layout` checks that `r + a` is the stream."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from posbias.errors import InputError, first_line
from posbias.families.config import not_causal
from posbias.models.attention import Attention
from posbias.models.calling import embeddings_of, logits_of
from posbias.models.layout import Layer, Untappable, find_layers
from posbias.models.memory import is_out_of_memory
from posbias.models.patching import on_input, on_output
from posbias.models.routing import DENSE, LEAN, implementation, own_attention, routed

SHORT, LONG = 24, 1024
"""Tokens for the checks of structure, and for the comparison with the model's own n × n attention."""


def check_gradients(model: nn.Module, tokens: Tensor, name: str) -> None:
    """Refuse a model that gives no gradients at its embeddings, or that is not causal."""
    tokens = tokens[:1, :SHORT]
    try:
        with own_attention(model), embeddings_of(model, tokens) as found:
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
    if gradient[0, -1].double().norm() > 1e-6 * gradient.double().norm():
        raise not_causal(name)


def non_finite(dtype: torch.dtype) -> InputError:
    remedy = "Pass --dtype float32." if dtype.itemsize < 4 else "Check the weights for NaN or infinity."
    return InputError(f"The gradients are not finite in {str(dtype).removeprefix('torch.')}. {remedy}")


def checked_layers(model: nn.Module, tokens: Tensor) -> tuple[str, list[Layer]]:
    """The route and the layers of a model that passes every check on the first of `tokens`."""
    reasons = []
    for route in (LEAN, DENSE):
        try:
            layers = find_layers(model, tokens[:1, :SHORT], route)
            _check_attention(model, tokens[:1, :LONG], route, layers)
            _check_paths(model, tokens[:1, :SHORT], route, layers)
        except Untappable as reason:
            reasons.append(str(reason))
        except Exception as error:  # a family that our attention does not fit can fail anywhere
            if is_out_of_memory(error):
                raise
            reasons.append(f"its attention cannot be tapped ({first_line(error)})")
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
        coarse = attention.weighted_values(rounded_to=ours.dtype if ours.dtype.itemsize < 4 else None)
        allowed = _tolerance(ours.dtype) + 3 * _error(coarse, ours)
        if not max(_error(ours, theirs), _error(attention.output(), theirs)) <= allowed:
            raise Untappable(f"in layer {number}, probabilities times values differ from the model's own attention")
        return theirs  # so that rounding does not pile up over the layers

    with routed(model, route, attend), torch.no_grad():
        logits = logits_of(model, tokens, last=1)
    if not _error(logits, own_logits) <= _tolerance(logits.dtype):
        raise Untappable("its output changes when its attention is tapped")


def _tolerance(dtype: torch.dtype) -> float:
    return max(2 * torch.finfo(dtype).eps, 1e-3)


def _error(value: Tensor, reference: Tensor) -> float:
    return float((value.double() - reference.double()).norm() / reference.double().norm().clamp(min=1e-300))


def _check_paths(model: nn.Module, tokens: Tensor, route: str, layers: list[Layer]) -> None:
    """With attention's output held fixed, each stage reads only the stream just before it, at its own position.

    This finds what the other checks cannot see: convolutions, state-space branches, values shared between
    layers, and inputs that skip layers.
    """
    sources: list[Tensor] = []  # the embeddings, then what each block and the head are given
    stages: list[list[Tensor]] = [[] for _ in range(len(layers) + 2)]  # what each makes of its source

    def cut(stage: int, stream: Tensor) -> Tensor:
        stages[stage].append(stream[:, -1])
        sources.append(stream.detach().requires_grad_())
        return sources[-1].clone()

    def attend(_: nn.Module, attention: Attention) -> Tensor:
        stages[len(sources)].append(attention.value[:, :, -1])
        return attention.detached().output()

    with ExitStack() as stack, routed(model, route, attend), embeddings_of(model, tokens) as embeddings:
        stack.enter_context(on_input(layers[0].block, partial(cut, 0)))
        for stage, layer in enumerate(layers, 1):
            stack.enter_context(on_output(layer.block, partial(cut, stage)))
        stages[-1].append(logits_of(model, tokens, last=1))
    sources.insert(0, embeddings[0])
    for stage, outputs in enumerate(stages):
        place = "its embedding" if stage == 0 else "its head" if stage > len(layers) else f"layer {stage}"
        for output in outputs:
            probe = torch.arange(output.numel(), device=output.device).sin().view(output.shape).to(output.dtype)
            reached = torch.autograd.grad(output, sources, probe, retain_graph=True, allow_unused=True)
            own = reached[stage]
            if own is None or any(g is not None and g.any() for g in reached if g is not own):
                raise Untappable(f"{place} reads from earlier layers by another way than the residual stream")
            if own[:, :-1].any():
                raise Untappable(f"{place} mixes positions outside attention (a hybrid or convolution layer)")
