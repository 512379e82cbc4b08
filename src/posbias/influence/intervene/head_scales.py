"""The option `--head-scales 3.5=0.5,…`: factors on single heads, each named `layer.head`, counting from 0."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from posbias.errors import InputError, brief
from posbias.stats.distances import Floats
from posbias.values import check_numbers, listed


class HeadScale(NamedTuple):
    layer: int
    head: int
    scale: float


def read_head_scales(given: str | Mapping[Any, float] | None) -> list[HeadScale]:
    """A mapping's keys are pairs, or names such as "3.5". Numbers will not do, since 3.1 and 3.10 are equal."""
    pairs = given.items() if isinstance(given, Mapping) else [str(item).partition("=")[::2] for item in listed(given)]
    found: dict[tuple[int, int], float] = {}
    for name, scale in pairs:
        text = ".".join(map(str, name)) if isinstance(name, tuple) else name
        match = re.fullmatch(r"\s*([0-9]{1,9})\.([0-9]{1,9})\s*", text) if isinstance(text, str) else None
        factors = check_numbers("A factor in --head-scales", scale, least=0) if match else []
        if not match or len(factors) != 1:
            raise InputError(
                f"--head-scales takes entries of the form layer.head=factor, such as 3.5=0.5, and {brief(name)} "
                'does not begin one. In Python, pass that text or a dictionary such as {"3.5": 0.5}.'
            )
        if (head := (int(match[1]), int(match[2]))) in found:
            raise InputError(f"--head-scales names head {text.strip()} twice. Give each head one factor.")
        found[head] = factors[0]
    return [HeadScale(*head, scale) for head, scale in sorted(found.items())]


def head_factors(scales: Sequence[Sequence[Any]], counts: Sequence[int]) -> Floats:
    """A factor for every head of every layer in order, from `HeadScale`s and each layer's number of heads."""
    factors = np.ones(sum(counts))
    for layer, head, scale in scales:
        if layer >= len(counts):
            raise InputError(f"--head-scales names layer {layer}. The layers are 0 to {len(counts) - 1}.")
        if head >= counts[layer]:
            attending = ", ".join(str(t) for t, count in enumerate(counts) if count)
            has = f"heads 0 to {counts[layer] - 1}" if counts[layer] else f"no attention heads. These do: {attending}"
            raise InputError(f"--head-scales names head {layer}.{head}, but layer {layer} has {has}.")
        factors[sum(counts[:layer]) + head] = scale
    return factors
