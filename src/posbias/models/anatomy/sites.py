"""Finding, in each attention layer, the modules at which a head's output and its query can be scaled.

Nothing is known of names or layouts. Each part of a module's output is switched off in turn, and the query shows which
of its coordinates came from there, and which of them RoPE turns into each other.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from posbias.models.blocks import Untappable
from posbias.models.calling import logits_of, probe_tokens
from posbias.models.patching import evaluating, on_input, on_output
from posbias.models.tap.attention import Attention
from posbias.models.tap.edits import working_route
from posbias.models.tap.routing import routed

_Probe: TypeAlias = Callable[[Tensor], Attention]
"""From factors on the last axis of one module's output to the attention call that follows."""


@dataclass(frozen=True)
class QuerySite:
    """Scaling a rotary pair of `module`'s output scales that pair of the query, and nothing else."""

    module: nn.Module
    head_of: Tensor
    """For each coordinate of the output, its head. Heads that share a norm's weight count as one."""
    pair_of: Tensor
    """For each coordinate, the number of its pair. Both are −1 where it is no part of a query."""


@dataclass(frozen=True)
class Sites:
    heads: int
    projection: nn.Module
    """Takes the heads' outputs, side by side."""
    query: QuerySite | None


class _Reached(Exception):
    """Ends a repeated attention layer at its attention call."""


def find_heads(model: nn.Module) -> list[Sites]:
    """The sites without those of queries, which take longer to find."""
    route, attending = working_route(model)
    with evaluating(model), torch.no_grad():
        projections = _projections(model, route)
    return [Sites(*projections[module], None) for module in attending]


def find_sites(model: nn.Module) -> list[Sites]:
    route, attending = working_route(model)
    calls: dict[nn.Module, tuple[Any, Any]] = {}
    with evaluating(model), torch.no_grad():
        with ExitStack() as stack:
            for module in attending:
                keep = module.register_forward_pre_hook(
                    lambda own, *given: calls.__setitem__(own, given), with_kwargs=True
                )
                stack.enter_context(keep)
            projections = _projections(model, route)
        with routed(model, route, _stop):
            return [Sites(*projections[module], _query_site(module, *calls[module])) for module in attending]


def _stop(_: nn.Module, attention: Attention) -> Tensor:
    raise _Reached(attention)


def _projections(model: nn.Module, route: str) -> dict[nn.Module, tuple[int, nn.Module]]:
    """With its first head silenced, a layer's projection is the next matrix whose input begins with that silence."""
    found: dict[nn.Module, tuple[int, nn.Module]] = {}
    waiting: list[tuple[nn.Module, int, int]] = []

    def attend(module: nn.Module, attention: Attention) -> Tensor:
        see_all_taken()
        output = attention.output().clone()
        output[:, 0] = 0
        waiting.append((module, output.shape[1], output.shape[3]))
        return output

    def see_all_taken() -> None:
        if waiting:
            raise Untappable("its heads' outputs do not go side by side into one projection")

    def see(module: nn.Module, inputs: Tensor) -> None:
        for attention, heads, size in waiting:
            is_silenced = inputs.shape[-1] == heads * size and not inputs[..., :size].any()
            if is_silenced and (heads == 1 or inputs[..., size:].any()):
                found[attention] = heads, module
                waiting.clear()

    with ExitStack() as stack, routed(model, route, attend):
        for module in model.modules():
            if getattr(getattr(module, "weight", None), "ndim", 0) == 2 or hasattr(module, "in_features"):
                stack.enter_context(on_input(module, partial(see, module)))
        logits_of(model, probe_tokens(model), last=1)
    see_all_taken()
    return found


def _query_site(attention: nn.Module, args: Any, kwargs: Any) -> QuerySite | None:
    def replayed() -> Attention:
        try:
            attention(*args, **kwargs)
        except _Reached as reached:
            call: Attention = reached.args[0]
        return call

    def probe(module: nn.Module, factors: Tensor) -> Attention:
        with on_output(module, lambda output: output * factors.to(output)):
            return replayed()

    finished: list[tuple[nn.Module, int]] = []
    with ExitStack() as stack:
        for module in list(attention.modules())[1:]:
            stack.enter_context(on_output(module, partial(_note, finished, module)))
        plain = replayed()
    runs = Counter(module for module, _ in finished)
    # Of the modules that the query comes from, those with weights are tried first, since only they can hold a gain.
    ordered = sorted(finished, key=lambda entry: (not list(entry[0].parameters()), -finished.index(entry)))
    sources = [
        (module, width)
        for module, width in ordered
        if runs[module] == 1 and not probe(module, torch.zeros(width)).query.any()
    ]
    traces = {module: _traced(partial(probe, module), width, plain.query) for module, width in sources}
    # A norm after the rotation hides the pairs, which the projection before it still shows.
    coordinates = torch.arange(plain.query.shape[3])
    partners = [trace[1] for trace in traces.values() if trace and (trace[1] != coordinates).any()]
    for module, width in sources:
        if trace := traces[module]:
            site = _site(module, width, trace[0], partners[0] if partners else trace[1])
            if _scales_the_query_alone(partial(probe, module), site, trace[0], plain):
                return site
    return None


def _note(finished: list[tuple[nn.Module, int]], module: nn.Module, output: Tensor) -> None:
    if output.is_floating_point() and output.ndim > 1:
        finished.append((module, output.shape[-1]))


def _traced(probe: _Probe, width: int, plain: Tensor) -> tuple[Tensor, Tensor] | None:
    """`[heads, size]`: the output coordinate behind each of the query's, and the query coordinate that it turns with.

    The first position is not rotated, so there each coordinate has one source. At the last, a pair has two.
    """
    source, differs = torch.zeros(2, plain.shape[1], plain.shape[3], dtype=torch.long)
    for bit in range((width - 1).bit_length()):
        on = torch.arange(width) >> bit & 1
        with_bit, without = (probe(factors).query[0].cpu() != 0 for factors in (on, 1 - on))
        if (with_bit & without)[:, 0].any():
            return None
        source += with_bit[:, 0].long() << bit
        differs += (with_bit & without).any(dim=1).long() << bit
    matches = (source ^ differs)[:, :, None] == source[:, None, :]
    return source, torch.where(matches.any(dim=2), matches.long().argmax(dim=2), torch.arange(source.shape[1]))


def _site(module: nn.Module, width: int, source: Tensor, partner: Tensor) -> QuerySite:
    head_of, pair_of = torch.full((2, width), -1)
    is_shared = len(source.unique()) <= source.shape[1]
    head_of[source] = 0 if is_shared else torch.arange(len(source))[:, None].expand_as(source)
    pair_of[source] = torch.minimum(source, source.gather(1, partner)).unique(return_inverse=True)[1]
    return QuerySite(module, head_of, pair_of)


def _scales_the_query_alone(probe: _Probe, site: QuerySite, source: Tensor, plain: Attention) -> bool:
    # Powers of two are exact in every dtype. They only shrink, so that a clamp after the module stays idle.
    by_pair = 0.5 ** torch.randint(3, (len(site.pair_of),), generator=torch.Generator().manual_seed(0))
    factors = torch.where(site.pair_of < 0, 1.0, by_pair[site.pair_of])
    scaled, expected = probe(factors), plain.query * factors[source][:, None].to(plain.query)
    with suppress(AssertionError):
        torch.testing.assert_close((scaled.query, scaled.key, scaled.value), (expected, plain.key, plain.value))
        return True
    return False
