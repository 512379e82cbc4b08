"""`posbias.birth`."""

import os
from typing import Any

from posbias.corpus.sources import Data
from posbias.engine.birth import measure_birth
from posbias.engine.finish import finish
from posbias.engine.measuring import Machine, identify
from posbias.engine.prompts import data_settings
from posbias.models.source import ModelSource
from posbias.results.birth import summarise
from posbias.results.result import Result
from posbias.runs.run import started
from posbias.storage.rows import fingerprint
from posbias.values import check_count


def birth(
    model: Any = "openai-community/gpt2",
    *,
    pretrained: bool = False,
    steps: int = 0,
    tokenizer: Any = None,
    data: Data = None,
    column: str | None = None,
    encoding: str | None = None,
    length: int | str = 256,
    prompts: int = 16,
    pack: bool = False,
    batch_size: int | str = "auto",
    dtype: Any = "auto",
    device: Any = "auto",
    revision: str | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Measure an architecture with fresh random weights, and fit the theory of its U-shape.

    The other arguments are those of `profile`.

    Args:
        model: A name, a folder, a `config.json` or a loaded model. Only its config is used, unless `pretrained` is set.
        pretrained: Also measure the trained weights.
        steps: Also train the fresh weights for this many steps, and measure on the way.
        dtype: `auto` is float32 here.
        seed: It also seeds the weights.
    """
    count = check_count("--prompts", prompts)
    settings = {
        **data_settings(data, column, encoding, length, pack, seed),
        "pretrained": bool(pretrained),
        "steps": check_count("--steps", steps, least=0),
    }
    machine = Machine("float32" if dtype == "auto" else dtype, device, None, batch_size)
    with started("birth", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data]) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        identify(run, source, machine)
        run.require({"architecture": fingerprint([source.config_summary()])})
        if pretrained:
            source.check_has_weights()
        may_invent = tokenizer is None and data is None and not (pretrained or steps)
        layers, losses = measure_birth(run, source, machine, data, count, may_invent=may_invent)
        return finish(run, summarise(run.measured.rows, run.settings, layers, losses))
