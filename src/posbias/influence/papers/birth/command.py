"""`posbias.birth`."""

import os
from typing import Any

from posbias.corpus.sources import Data
from posbias.influence.papers.birth.steps import measure_birth
from posbias.influence.papers.birth.summary import summarise
from posbias.influence.prompts import text_options
from posbias.models.loading.machine import identify, machine_of
from posbias.models.loading.source import ModelSource
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.runs.storage.rows import fingerprint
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
    """Show the bias that a model has before any training.

    This builds the architecture with fresh random weights, measures it, and fits the theory of "Lost in the Middle at
    Birth" (arXiv 2603.10123).

    The other arguments are those of `profile`.

    Args:
        model: A name, a folder or a `config.json`. Only its config is used, unless `pretrained` is set. In Python it
            can be a loaded model.
        pretrained: Also download and measure the trained weights.
        steps: Also train the fresh weights for this many steps, and measure on the way.
        dtype: The number type. `auto` is float32 here.
        seed: The seed of the weights, and of all else that is drawn at random.

    Examples:
        posbias birth EleutherAI/pythia-70m
    """
    count = check_count("--prompts", prompts)
    text = text_options(data, column, encoding, length, pack, seed)
    settings = {
        **text.settings,
        "pretrained": bool(pretrained),
        "steps": check_count("--steps", steps, least=0),
    }
    machine = machine_of("float32" if dtype == "auto" else dtype, device, None, batch_size)
    with started("birth", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model, tokenizer, data]) as run:
        source = ModelSource(model, tokenizer, revision, trust_remote_code)
        identify(run, source, machine)
        run.require(architecture=fingerprint([source.config_summary()]))
        if pretrained:
            source.check_has_weights()
        may_invent = tokenizer is None and data is None and not (pretrained or steps)
        layers, losses = measure_birth(
            run, source, machine, text, count, steps, pretrained=pretrained, may_invent=may_invent
        )
        return run.finish(summarise(run.rows, text.length, seed, layers, losses))
