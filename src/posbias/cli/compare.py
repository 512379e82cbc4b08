"""`posbias compare`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command


def compare(
    results: Annotated[list[Path], typer.Argument(help="Result folders. Each is compared with the first.")],
    labels: Annotated[str | None, o.flag("A name for each result.", metavar="A,B")] = None,
    profile: Annotated[
        str | None,
        o.flag("The profile to compare. Default: accuracy for results of retrieve, or else each one's main profile."),
    ] = None,
    fail_on_regression: Annotated[
        bool, o.flag("Exit with 3 if a result is clearly less accurate than the first.", "--fail-on-regression")
    ] = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Overlay saved results, with intervals on their differences."""
    run_command("compare", {name: value for name, value in locals().items() if name != "results"}, *results)
