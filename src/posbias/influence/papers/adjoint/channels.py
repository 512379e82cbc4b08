"""Splitting the adjoint by the way that it reaches a position: the skip path, keys and values, or the rest."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from posbias.influence.papers.adjoint.certificate import PAIRS
from posbias.models.blocks import Untappable
from posbias.models.dtypes import at_least_float32
from posbias.models.patching import on_input, on_output
from posbias.models.subject import Subject
from posbias.models.tap.attention import Attention
from posbias.stats.distances import Floats
from posbias.stats.regions import region_weights


def why_no_channels(subject: Subject) -> str | None:
    if not subject.layers:
        return subject.why_no_layers
    broken = [number for number, layer in enumerate(subject.layers, 1) if layer.closing is None]
    return f"in layer {broken[0]} the stream is not a plain sum of its branches" if broken else None


class Channels:
    """Holds the tensors of one forward pass at which the adjoint forks."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._seen: dict[str, dict[int, Tensor]] = defaultdict(dict)

    @contextmanager
    def watching(self) -> Iterator[None]:
        def keep(name: str, t: int, tensor: Tensor) -> None:
            self._seen[name].setdefault(t, tensor)  # checkpointing shows everything a second time

        def keep_closing(t: int, output: Tensor) -> Tensor:
            keep("closing", t, output)
            return output.clone()  # some blocks add to it in place

        def keep_attention(t: int, attention: Attention) -> Attention:
            # Fresh views receive only the gradient of this use, even where keys and values are one tensor.
            views = {name: getattr(attention, name)[:] for name in ("query", "key", "value")}
            for name, view in views.items():
                keep(name, t, view)
            return replace(attention, **views)

        with ExitStack() as stack, self._subject.editing(keep_attention):
            for t, layer in enumerate(self._subject.layers):
                stack.enter_context(on_input(layer.block, partial(keep, "input", t)))
                stack.enter_context(on_output(layer.block, partial(keep, "output", t)))
                stack.enter_context(on_output(layer.closing or layer.block, partial(keep_closing, t)))
                if layer.after:
                    stack.enter_context(on_input(layer.after, partial(keep, "after", t)))
            yield

    def split(self, loss: Tensor, embeddings: Tensor) -> tuple[Tensor, Floats, Floats]:
        """The adjoint; the six terms of its energy, `[batch, 6, length]`; and those of the stream entering each
        layer, by region, `[batch, layers, 6, 3]`. Each channel is computed on its own, and their sum is checked."""
        seen, layers = self._seen, self._subject.layers
        names = ("output", "query", "key", "value")
        wanted = [seen[name][t] for t in range(len(layers)) for name in names]
        adjoint, *flat = torch.autograd.grad(loss, [embeddings, *wanted], retain_graph=True)
        residual = at_least_float32(flat[-4])
        cone, local = torch.zeros_like(residual), torch.zeros_like(residual)
        weights, by_layer = torch.from_numpy(region_weights(residual.shape[1])), []

        def back(outputs: list[Tensor], gradients: list[Tensor], to: Tensor) -> Tensor:
            shaped = [g.reshape(y.shape).to(y) for y, g in zip(outputs, gradients, strict=True)]
            return torch.autograd.grad(outputs, to, shaped, retain_graph=True)[0]

        for t in reversed(range(len(layers))):
            leaving, by_query, by_key, by_value = flat[4 * t : 4 * t + 4]
            stream = seen["input"][t]
            cone += back([seen["key"][t], seen["value"][t]], [by_key, by_value], stream).to(cone)
            local += back([seen["query"][t]], [by_query], stream).to(local)
            by_mlp = back([seen["closing"][t]], [layers[t].closing_factor * leaving], seen["after"].get(t, stream))
            local += by_mlp.reshape(local.shape).to(local)
            by_layer.append(_terms([residual, cone, local]) @ weights.T)
        channels = [at_least_float32(back([seen["input"][0]], [part], embeddings)) for part in (residual, cone, local)]
        rounding = max(16 * torch.finfo(adjoint.dtype).eps, 1e-3) * sum(part.norm() for part in channels)
        if (sum(channels) - adjoint).norm() > rounding:
            raise Untappable("its three channels do not add up to the adjoint")
        return adjoint, _terms(channels).numpy(), torch.stack(by_layer[::-1], dim=1).numpy()


def _terms(channels: list[Tensor]) -> Tensor:
    products = [(1 + (a != b)) * torch.linalg.vecdot(channels[a], channels[b]) for a, b in PAIRS]
    return torch.stack(products, dim=1).cpu().double()
