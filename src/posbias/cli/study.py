"""`posbias study`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Example:
  posbias study --models distilbert/distilgpt2 --lengths 64,128 --prompts 16

{TEXT_ROWS}"""


def study(
    config: Annotated[Path | None, typer.Argument(help="A TOML file with the same options. Flags override it.")] = None,
    models: Annotated[list[str] | None, o.flag("The models, as names or folders.", metavar="A,B")] = None,
    data: Annotated[list[str] | None, o.flag("The texts. The default is built-in English text.", metavar="A,B")] = None,
    lengths: Annotated[
        list[str] | None,
        o.flag(
            "The lengths in tokens, by default 256. Those after the first make table 5.",
            metavar="N,M",
        ),
    ] = None,
    tables: Annotated[
        str | None, o.flag("Which of the tables 3 to 9 to make. The default is all.", metavar="3,4,9")
    ] = None,
    prompts: Annotated[int | None, o.flag("How many prompts each cell has. The default is 100.")] = None,
    pack: Annotated[bool | None, o.flag("Join short documents to fill prompts.")] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    scales: Annotated[str | None, o.flag("The factors on attention in tables 7 and 8. The default is 0.8,1.2.")] = None,
    blank_out_prompts: Annotated[int | None, o.flag("How many prompts table 6 has. The default is 4.")] = None,
    mixing_rule: Annotated[str | None, o.flag("See posbias profile --help.")] = None,
    rollout_rows: Annotated[str | None, o.flag("See posbias profile --help.")] = None,
    drop_sink: Annotated[bool | None, o.flag("See posbias profile --help.")] = None,
    batch_size: Annotated[str | None, o.flag("See posbias profile --help.")] = None,
    dtype: Annotated[str | None, o.flag("See posbias profile --help.")] = None,
    device: Annotated[str | None, o.flag("See posbias profile --help.")] = None,
    device_map: o.DeviceMap = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: Annotated[int | None, o.flag("The seed of the intervals. The default is 0.")] = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Measure several models, texts and lengths, and make tables.

    The tables are numbers 3 to 9 of "A Structural Theory of Position Bias in
    Transformers" (arXiv 2602.16837). They show how well rollouts explain the
    measured profiles. Each model, text and length makes one cell.
    """
    options = {name: ",".join(value) if isinstance(value, list) else value for name, value in locals().items()}
    if any("error" in cell for cell in run_command("study", options).to_dict()["cells"]):
        raise typer.Exit(1)
