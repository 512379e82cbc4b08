"""`posbias compare`."""

from pathlib import Path
from typing import Annotated

import typer

import posbias
from posbias.cli import options as o
from posbias.cli.output import show_result


def compare(
    results: Annotated[list[Path], typer.Argument(help="Result folders. Each is compared with the first.")],
    labels: Annotated[str | None, o.flag("A name for each result.", metavar="A,B")] = None,
    profile: Annotated[str | None, o.flag("The profile to compare. Default: each result's main one.")] = None,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Overlay saved results, with intervals on their differences."""
    result = posbias.compare(
        *results, labels=labels, profile=profile, seed=seed, out=out, overwrite=overwrite, quiet=quiet
    )
    show_result(result, out, as_json=json, quiet=quiet)
