"""`posbias compare`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command

EXAMPLES = """\
Example:
  posbias compare results/before results/after --fail-on-regression
"""


def compare(
    results: Annotated[list[Path], typer.Argument(help="Result folders. Each is compared with the first.")],
    labels: Annotated[str | None, o.flag("A name for each result.", metavar="A,B")] = None,
    profile: Annotated[
        str | None,
        o.flag("The name of the profile to compare, such as adaptive. The default is the main one of each result."),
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
    """Show whether saved results really differ.

    Each result is compared with the first, with 95% intervals. Results of
    retrieve are compared by their accuracy, and others by their profile.
    """
    run_command("compare", {name: value for name, value in locals().items() if name != "results"}, *results)
