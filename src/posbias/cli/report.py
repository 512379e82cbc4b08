"""`posbias report`."""

from pathlib import Path
from typing import Annotated

import typer

import posbias
from posbias.cli import options as o
from posbias.cli.output import show_result

EXAMPLES = """\
Example:
  posbias report results/gpt2 --figures pdf
"""


def report(
    folder: Annotated[Path, typer.Argument(help="A result folder.")],
    figures: Annotated[
        list[str] | None,
        o.flag(
            "Also write each figure in these formats, into the folder figures.",
            metavar="png,svg,pdf",
        ),
    ] = None,
    out: Annotated[Path | None, o.flag("Write here, and not into the result folder.", metavar="DIR")] = None,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Draw the report and the figures of a saved result again.

    This needs neither the model nor torch.
    """
    result = posbias.report(folder, figures=",".join(figures or ()), out=out)
    show_result(result, out or folder, as_json=json, quiet=quiet)
