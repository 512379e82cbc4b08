"""`posbias.check`."""

import os
from typing import Any

from posbias.influence.check.support import assessed
from posbias.models.loading.source import ModelSource
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.values import check_length


def check(
    model: Any,
    *,
    length: int | str = 256,
    revision: str | None = None,
    trust_remote_code: bool = False,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Say what works on a model, and how much memory it needs.

    Only the config is downloaded. The checks run on a tiny copy of the architecture with random weights.

    The other arguments are those of `profile`.

    Args:
        length: The number of tokens in a prompt that the memory is estimated for.

    Examples:
        posbias check HuggingFaceTB/SmolLM2-135M --length 4k
    """
    settings = {"length": (length := check_length("--length", length))}
    with started("check", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model], alone=True) as run:
        source = ModelSource(model, None, revision, trust_remote_code)
        run.require(model=source.name, revision=source.revision)
        source.check_length(length)
        return run.finish(assessed(source, length))
