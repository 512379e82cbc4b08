"""`posbias.intervene`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from posbias.corpus.sources import Data
from posbias.errors import InputError
from posbias.influence.intervene.head_scales import read_head_scales
from posbias.influence.intervene.steps import check_layer_count, measure_interventions
from posbias.influence.intervene.summary import summarise
from posbias.influence.measuring import measuring
from posbias.influence.precision import Precision
from posbias.influence.prompts import read_prompts, text_options
from posbias.influence.rollout_options import rollout_options
from posbias.models.families.config import size
from posbias.models.loading.machine import identify, machine_of
from posbias.models.loading.source import ModelSource
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.values import check_numbers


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
    """Test the explanation, by making attention stronger or weaker.

    This multiplies the output of whole attention layers, or of single heads. It sets the change that was predicted
    beside the change that is measured.

    The other arguments are those of `profile`.

    Args:
        scales: Factors on the token mixing of all layers, which are tried one at a time. They are 0.8 and 1.2 if
            nothing else is asked for.
        layer_scales: A factor for each layer, as `posbias predict --flatten` prints them. They are tried together.
        head_scales: Factors on single heads, which are tried together. Write `"3.5=0.5,4.0=2"`, where 3.5 is head 5 of
            layer 3, both counted from 0. In Python it can be `{"3.5": 0.5}`.
        dtype: The number type. `auto` is float32 here, where that fits.

    Examples:
        posbias intervene distilbert/distilgpt2 --prompts 32 --scales 0.8,1.2
    """
    options = rollout_options(kernel, mixing_rule, rollout_rows, drop_sink)
    by_default = scales is None and layer_scales is None and head_scales is None
    common = check_numbers("--scales", (0.8, 1.2) if by_default else scales, least=0)
    by_layer = check_numbers("--layer-scales", layer_scales, least=0)
    by_head = read_head_scales(head_scales)
    if not (common or by_layer or by_head):
        raise InputError("There is nothing to try. Pass --scales 0.8,1.2, --layer-scales or --head-scales.")
    text = text_options(data, column, encoding, length, pack, seed)
    settings = {
        **text.settings,
        "scales": common,
        "layer_scales": by_layer,
        "head_scales": by_head,
        **options.settings,
    }
    stopping = Precision(precision, "gradient", seed)
    machine = machine_of(dtype, device, device_map, batch_size)
    with started(
        "intervene", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data]
    ) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        identify(run, source, machine)
        check_layer_count(by_layer, size(source.config, "layers"))
        windows = read_prompts(run, source, text, prompts)
        with measuring(run, source, machine, windows, trial=False) as ready:
            rows, factors = measure_interventions(ready, windows, options, source, stopping, common, by_layer, by_head)
        return run.finish(summarise(rows, seed, [*common, by_layer] if by_layer else common, by_head, *factors))
