"""`posbias.intervene`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posbias.api.finish import finish
from posbias.corpus.sources import Data
from posbias.engine.heads import HeadMap
from posbias.engine.measuring import Machine, identify, measuring
from posbias.engine.prompts import data_settings, read_prompts
from posbias.engine.rollouts import RolloutOptions
from posbias.errors import InputError, check_numbers
from posbias.families.config import size
from posbias.measure.intervention import Intervention
from posbias.models.blocks import Untappable
from posbias.models.source import ModelSource
from posbias.models.subject import why_not
from posbias.results.intervene import summarise
from posbias.results.precision import Precision
from posbias.results.result import Result
from posbias.runs.run import started
from posbias.settings.head_scales import head_factors, read_head_scales


def intervene(
    model: Any = "openai-community/gpt2",
    *,
    scales: str | float | Sequence[float] | None = None,
    layer_scales: str | Sequence[float] | None = None,
    head_scales: str | Mapping[Any, float] | None = None,
    tokenizer: Any = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    length: int | str = 256,
    prompts: int = 100,
    pack: bool = False,
    precision: float | None = None,
    kernel: str = "auto",
    mixing_rule: str = "norm-shapley",
    rollout_rows: int | str = "auto",
    drop_sink: bool = False,
    batch_size: int | str = "auto",
    dtype: Any = "auto",
    device: Any = "auto",
    device_map: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Scale the token-mixing branches or single heads, and set the predicted change beside the measured one.

    Args:
        scales: Multipliers, each tried on all layers at once. By default 0.8 and 1.2, unless others are given.
        layer_scales: One multiplier a layer, tried together as one more condition.
        head_scales: Multipliers of single heads, tried together as one more condition: `"3.5=0.5,4.0=2"` or
            `{"3.5": 0.5}`, where 3.5 is head 5 of layer 3, counting from 0.
        dtype: `auto` is float32 here, where that fits.

    The other arguments are those of `profile`.
    """
    options = RolloutOptions(kernel, mixing_rule, rollout_rows, drop_sink)
    by_default = scales is None and layer_scales is None and head_scales is None
    common = check_numbers("--scales", (0.8, 1.2) if by_default else scales, least=0)
    by_layer = check_numbers("--layer-scales", layer_scales, least=0)
    by_head = read_head_scales(head_scales)
    if not (common or by_layer or by_head):
        raise InputError("There is nothing to try. Pass --scales 0.8,1.2, --layer-scales or --head-scales.")
    settings = {
        **data_settings(data, column, encoding, length, pack, seed),
        "scales": common,
        "layer_scales": by_layer,
        "head_scales": by_head,
        **options.settings,
    }
    stopping = Precision(precision, "gradient", seed)
    machine = Machine(dtype, device, device_map, batch_size)
    with started("intervene", settings, out=out, overwrite=overwrite, quiet=quiet) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        identify(run, source, machine)
        _check_layer_count(by_layer, size(source.config, "layers"))
        windows = read_prompts(run, source, data, prompts)
        with measuring(run, source, machine, windows, trial=False) as ready:
            try:
                rollout = (
                    options.chosen(run, ready.subject, source.config, run.settings["length"])
                    if common or by_layer
                    else None
                )
            except Untappable as reason:
                remedy = "`posbias profile` still measures its gradient."
                raise InputError(
                    f"The effect of scaling the branches of {source.name} cannot be predicted, because {reason}. "
                    + (remedy if why_not(ready.subject.mixers) else "Pass --kernel jacobian.")
                ) from reason
            depth = len(ready.subject.blocks)
            _check_layer_count(by_layer, depth)
            conditions = np.array([*([scale] * depth for scale in common), *([by_layer] if by_layer else [])])
            head_map = HeadMap(ready, len(windows[0]["tokens"]), "--head-scales") if by_head else None
            factors = [head_factors(by_head, head_map.counts)] if head_map else []
            measurement = Intervention(ready.subject, rollout, list(conditions), factors)
            rows = ready.measure(windows, measurement, gives="gradient", stopping=stopping)
            if head_map:
                rows = head_map.measure(windows[: len(rows)])
        return finish(run, summarise(rows, run.settings, *factors))


def _check_layer_count(scales: Sequence[float], layers: int | None) -> None:
    if scales and layers and len(scales) != layers:
        raise InputError(f"--layer-scales has {len(scales)} values. Give one for each of the {layers} layers.")
