"""The measurements of `posbias intervene`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.errors import InputError
from posbias.influence.heads.steps import HeadMap
from posbias.influence.intervene.head_scales import head_factors
from posbias.influence.intervene.measurement import Intervention
from posbias.influence.measuring import Measuring
from posbias.influence.precision import Precision
from posbias.influence.rollout_options import RolloutOptions
from posbias.models.blocks import Untappable, why_not
from posbias.models.loading.source import ModelSource
from posbias.schema import Row
from posbias.stats.distances import Floats


def measure_interventions(
    ready: Measuring,
    windows: Sequence[Row],
    options: RolloutOptions,
    source: ModelSource,
    stopping: Precision,
    common: Sequence[float],
    by_layer: Sequence[float],
    by_head: Sequence[Any],
) -> tuple[Sequence[Row], list[Floats]]:
    """The rows, and if single heads were scaled, the one list of a factor for every head."""
    run, length = ready.run, len(windows[0]["tokens"])
    try:
        rollout = options.chosen(run, ready.subject, source.config, length) if common or by_layer else None
    except Untappable as reason:
        remedy = "`posbias profile` still measures its gradient."
        raise InputError(
            f"The effect of scaling the branches of {source.name} cannot be predicted, because {reason}. "
            + (remedy if why_not(ready.subject.mixers) else "Pass --kernel jacobian.")
        ) from reason
    depth = len(ready.subject.blocks)
    check_layer_count(by_layer, depth)
    conditions = np.array([*([scale] * depth for scale in common), *([by_layer] if by_layer else [])])
    head_map = HeadMap(ready, length, "--head-scales") if by_head else None
    factors = [head_factors(by_head, head_map.counts)] if head_map else []
    measurement = Intervention(ready.subject, rollout, list(conditions), factors)
    rows = ready.measure(windows, measurement, gives="gradient", stopping=stopping)
    if head_map:
        rows = head_map.measure(windows[: len(rows)])
    return rows, factors


def check_layer_count(scales: Sequence[float], layers: int | None) -> None:
    if scales and layers and len(scales) != layers:
        raise InputError(f"--layer-scales has {len(scales)} values. Give one for each of the {layers} layers.")
