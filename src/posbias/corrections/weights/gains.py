"""Gains on each attention head's output and on each rotary pair of its query.

The first set how much a head adds to the stream, as in SEAL (arXiv 2501.15225). The second reshape how its scores
depend on distance, since each pair turns at its own rate. All are logarithms, and start at 0.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from posbias.corrections.weights.base import Finder, Method, names_of
from posbias.corrections.weights.folding import first_inputs, scaled_weights
from posbias.models.anatomy.sites import find_sites
from posbias.models.patching import with_main_output, wrapped

_RATE = 0.025


class Gains(Method):
    """For attention layer `t`, `values` has the gains `t.output` and `t.head` by head, and `t.pair` by pair.

    `t.head_of` and `t.pair_of` say which gains each coordinate of the query module's output takes.
    """

    is_fitted = True

    @classmethod
    def find(cls, finder: Finder) -> Self:
        gains = cls.zero(finder.model)
        if lacking := sum(not layer["query"] for layer in gains.options["layers"]):
            finder.warn(f"In {lacking} layers no module scales the query alone, so only the heads' outputs get gains.")
        return finder.fit(gains, _RATE)

    @classmethod
    def zero(cls, model: nn.Module) -> Self:
        names, layers, values = names_of(model), [], {}
        for t, sites in enumerate(find_sites(model)):
            layers.append({"projection": names[sites.projection], "query": sites.query and names[sites.query.module]})
            values[f"{t}.output"] = torch.zeros(sites.heads)
            for part, index in (
                {"head": sites.query.head_of, "pair": sites.query.pair_of}.items() if sites.query else ()
            ):
                values.update({f"{t}.{part}": torch.zeros(int(index.max()) + 1), f"{t}.{part}_of": index.clone()})
        return cls({"layers": layers}, values)

    def _output_factors(self, t: int, width: int) -> Tensor:
        gains = self.values[f"{t}.output"]
        return gains.exp().repeat_interleave(width // len(gains))

    def _query_factors(self, t: int) -> Tensor:
        head, head_of, pair, pair_of = (self.values[f"{t}.{part}"] for part in ("head", "head_of", "pair", "pair_of"))
        return torch.where(pair_of < 0, 0.0, head[head_of] + pair[pair_of]).exp()

    @contextmanager
    def applied(self, model: nn.Module) -> Iterator[None]:
        def project(t: int, forward: Callable[..., Any], heads: Tensor, *args: Any, **kwargs: Any) -> Any:
            return forward(_times(heads, self._output_factors(t, heads.shape[-1])), *args, **kwargs)

        def query(t: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return with_main_output(forward(*args, **kwargs), partial(_times, factors=self._query_factors(t)))

        with ExitStack() as stack:
            for t, layer in enumerate(self.options["layers"]):
                stack.enter_context(wrapped(model.get_submodule(layer["projection"]), partial(project, t)))
                if layer["query"]:
                    stack.enter_context(wrapped(model.get_submodule(layer["query"]), partial(query, t)))
            yield

    @torch.no_grad()
    def folded(self, model: nn.Module) -> dict[nn.Parameter, Tensor]:
        layers, weights = self.options["layers"], {}
        inputs = first_inputs(model, [name for layer in layers for name in layer.values() if name])
        for t, layer in enumerate(layers):
            name = layer["projection"]
            factors = self._output_factors(t, inputs[name][0][0].shape[-1])
            weights.update(scaled_weights(model, name, inputs[name], factors, of_input=True))
            if name := layer["query"]:
                weights.update(scaled_weights(model, name, inputs[name], self._query_factors(t), of_input=False))
        return weights


def _times(tensor: Tensor, factors: Tensor) -> Tensor:
    """Rounded once, since 16 bits would round a small gain itself away."""
    return (tensor * factors.to(tensor.device)).to(tensor.dtype)


METHOD = Gains
