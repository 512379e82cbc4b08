"""`posbias.study`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from posbias.api.intervene import intervene
from posbias.api.profile import profile
from posbias.engine.cells import outcomes_of
from posbias.engine.finish import finish
from posbias.results.result import Result
from posbias.results.strict import strict
from posbias.results.study import summarise
from posbias.runs.run import started
from posbias.settings.study import plan, read_study

_COMMANDS: dict[str, Callable[..., Result]] = {"profile": profile, "intervene": intervene}


def study(
    config: str | os.PathLike[str] | None = None,
    *,
    models: str | Sequence[str] | None = None,
    data: str | Sequence[str | os.PathLike[str]] | None = None,
    lengths: str | int | Sequence[int] | None = None,
    tables: str | int | Sequence[int] | None = None,
    prompts: int | None = None,
    pack: bool | None = None,
    column: str | None = None,
    encoding: str | None = None,
    scales: str | Sequence[float] | None = None,
    blank_out_prompts: int | None = None,
    mixing_rule: str | None = None,
    rollout_rows: int | str | None = None,
    drop_sink: bool | None = None,
    batch_size: int | str | None = None,
    dtype: str | None = None,
    device: str | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Measure several models, texts and lengths, and make tables of how well rollouts explain them.

    The tables are numbers 3 to 9 of *A Structural Theory of Position Bias in Transformers* (arXiv 2602.16837). Each
    model, text and length makes one cell, which is kept as a result of its own under `out/cells`. The other arguments
    are those of `profile`.

    Args:
        config: A TOML file with the same keys as the arguments, which override it.
        models: The models, as names or folders.
        data: The texts. The default is built-in English text.
        lengths: The lengths in tokens, by default 256. Those after the first make table 5.
        tables: Which of the tables to make. The default is all.
        scales: The factors on attention in tables 7 and 8, by default 0.8 and 1.2.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    with started("study", {}, out=out, overwrite=overwrite, quiet=quiet, inputs=[config]) as run:
        settings = read_study(Path(config).expanduser(), run.warn) if config else {}
        settings.update({k: v for k, v in flags.items() if k not in ("config", "out", "overwrite", "quiet")})
        cells = plan(settings)
        run.settings.update(strict(settings))
        run.settings["models"] = list(dict.fromkeys(cell.model for cell in cells))
        run.settings["data"] = list(dict.fromkeys(cell.data for cell in cells))
        return finish(run, summarise(outcomes_of(run, cells, _COMMANDS, overwrite=overwrite)))
