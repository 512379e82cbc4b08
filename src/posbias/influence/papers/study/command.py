"""`posbias.study`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from posbias.influence.intervene.command import intervene
from posbias.influence.papers.study.cells import outcomes_of
from posbias.influence.papers.study.grid import plan, read_study
from posbias.influence.papers.study.summary import summarise
from posbias.influence.profile.command import profile
from posbias.runs.result import Result
from posbias.runs.run import started
from posbias.runs.strict import strict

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
    """Measure several models, texts and lengths, and make tables.

    The tables are numbers 3 to 9 of "A Structural Theory of Position Bias in Transformers" (arXiv 2602.16837). They
    show how well rollouts explain the measured profiles. Each model, text and length makes one cell, which is kept as a
    result of its own in the folder `cells`.

    The other arguments are those of `profile`.

    Args:
        config: A TOML file whose keys are the names of the other options, which override it.
        models: The models, as names or folders.
        data: The texts. The default is built-in English text.
        lengths: The lengths in tokens, by default 256. Those after the first make table 5.
        tables: Which of the tables 3 to 9 to make. The default is all.
        prompts: How many prompts each cell has, by default 100.
        blank_out_prompts: How many prompts table 6 has, by default 4.
        scales: The factors on attention in tables 7 and 8, by default 0.8 and 1.2.

    Examples:
        posbias study --models distilbert/distilgpt2 --lengths 64,128 --prompts 16
    """
    given = {
        "models": models,
        "data": data,
        "lengths": lengths,
        "tables": tables,
        "prompts": prompts,
        "pack": pack,
        "column": column,
        "encoding": encoding,
        "scales": scales,
        "blank_out_prompts": blank_out_prompts,
        "mixing_rule": mixing_rule,
        "rollout_rows": rollout_rows,
        "drop_sink": drop_sink,
        "batch_size": batch_size,
        "dtype": dtype,
        "device": device,
        "device_map": device_map,
        "trust_remote_code": trust_remote_code,
        "seed": seed,
    }
    with started("study", {}, out=out, overwrite=overwrite, quiet=quiet, inputs=[config]) as run:
        settings = read_study(Path(config).expanduser(), run.warn) if config else {}
        settings.update({name: value for name, value in given.items() if value is not None})
        cells = plan(settings)
        run.note(**strict(settings))
        run.note(models=list(dict.fromkeys(cell.model for cell in cells)))
        run.note(data=list(dict.fromkeys(cell.data for cell in cells)))
        return run.finish(summarise(outcomes_of(run, cells, _COMMANDS, overwrite=overwrite)))
