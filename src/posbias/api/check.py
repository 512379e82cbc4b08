"""`posbias.check`."""

import os
from typing import Any

from posbias.engine.finish import finish
from posbias.engine.support import assessed
from posbias.models.source import ModelSource
from posbias.results.result import Result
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
    """Say what posbias can do with a model, and roughly how much memory that takes, without downloading weights.

    The other arguments are those of `profile`.

    Args:
        length: The number of tokens in a prompt that the memory is estimated for.
    """
    settings = {"length": (length := check_length("--length", length))}
    with started("check", settings, out=out, overwrite=overwrite, quiet=quiet, inputs=[model], alone=True) as run:
        source = ModelSource(model, None, revision, trust_remote_code)
        run.require({"model": source.name, "revision": source.revision})
        source.check_length(length)
        return finish(run, assessed(run, source))
