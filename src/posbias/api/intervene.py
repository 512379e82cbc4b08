"""`posbias.intervene`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from posbias.api.finish import finish
from posbias.corpus.sources import Data
from posbias.engine.measuring import Machine, identify, measuring
from posbias.engine.prompts import data_settings, read_prompts
from posbias.errors import InputError, check_choice, check_numbers
from posbias.families.alibi import alibi_slopes
from posbias.families.config import size
from posbias.measure.intervention import Intervention
from posbias.measure.rollout import KERNELS, kernel_for
from posbias.models.source import ModelSource
from posbias.results.intervene import summarise
from posbias.results.precision import Precision
from posbias.results.result import Result
from posbias.runs.run import started
from posbias.theory.mixing import MIXING_RULES


def intervene(
    model: Any = "openai-community/gpt2",
    *,
    scales: str | float | Sequence[float] | None = None,
    layer_scales: str | Sequence[float] | None = None,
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
    """Scale the attention branches, and set the predicted change of the profile beside the measured one.

    Args:
        scales: Multipliers, each tried on all layers at once. By default 0.8 and 1.2, unless `layer_scales`.
        layer_scales: One multiplier a layer, tried together as one more condition.
        dtype: `auto` is float32 here, where that fits.

    The other arguments are those of `profile`.
    """
    check_choice("--kernel", kernel, ("auto", *KERNELS))
    common = check_numbers("--scales", (0.8, 1.2) if scales is None and layer_scales is None else scales, least=0)
    by_layer = check_numbers("--layer-scales", layer_scales, least=0)
    if not common and not by_layer:
        raise InputError("There is nothing to try. Pass --scales 0.8,1.2 or --layer-scales.")
    settings = {
        **data_settings(data, column, encoding, length, pack, seed),
        "scales": common,
        "layer_scales": by_layer,
        "mixing_rule": check_choice("--mixing-rule", mixing_rule, MIXING_RULES),
    }
    stopping = Precision(precision, "gradient", seed)
    machine = Machine(dtype, device, device_map, batch_size)
    with started("intervene", settings, out=out, overwrite=overwrite, quiet=quiet) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        identify(run, source, machine)
        _check_layer_count(by_layer, size(source.config, "layers"))
        slopes = alibi_slopes(source.config)
        run.require({"kernel": kernel_for(kernel, slopes)})
        windows = read_prompts(run, source, data, prompts)
        with measuring(run, source, machine, windows, trial=False) as ready:
            if ready.subject.refusal:
                raise InputError(
                    f"The attention branches of {source.name} cannot be scaled, because {ready.subject.refusal}. "
                    "`posbias profile` still measures its gradient."
                )
            depth = len(ready.subject.layers)
            _check_layer_count(by_layer, depth)
            conditions = np.array([*([scale] * depth for scale in common), *([by_layer] if by_layer else [])])
            measurement = Intervention(ready.subject, conditions, run.settings["kernel"], mixing_rule, slopes)
            rows = ready.measure(windows, measurement, gives="gradient", stopping=stopping)
        return finish(run, summarise(rows, run.settings))


def _check_layer_count(scales: Sequence[float], layers: int | None) -> None:
    if scales and layers and len(scales) != layers:
        raise InputError(f"--layer-scales has {len(scales)} values. Give one for each of the {layers} layers.")
