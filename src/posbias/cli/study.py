"""`posbias study`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command


def study(
    config: Annotated[Path | None, typer.Argument(help="A TOML file, which the flags override.")] = None,
    models: Annotated[list[str] | None, o.flag("Model names or folders.", "--models", "--model", metavar="A,B")] = None,
    data: Annotated[list[str] | None, o.flag("Corpora. Default: built-in English text.", metavar="A,B")] = None,
    lengths: Annotated[
        list[str] | None, o.flag("Default: 256. Further ones make table 5.", "--lengths", "--length", metavar="N,M")
    ] = None,
    tables: Annotated[str | None, o.flag("Which of the tables 3 to 9. Default: all.", metavar="3,4,9")] = None,
    prompts: Annotated[int | None, o.flag("Prompts in each cell. Default: 100.")] = None,
    pack: Annotated[bool | None, o.flag("Join short documents to fill prompts.")] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    scales: Annotated[str | None, o.flag("For tables 7 and 8. Default: 0.8,1.2.")] = None,
    blank_out_prompts: Annotated[int | None, o.flag("For table 6. Default: 4.")] = None,
    mixing_rule: Annotated[str | None, o.flag("As for profile.")] = None,
    rollout_rows: Annotated[str | None, o.flag("As for profile.")] = None,
    drop_sink: Annotated[bool | None, o.flag("As for profile.")] = None,
    batch_size: Annotated[str | None, o.flag("As for profile.")] = None,
    dtype: Annotated[str | None, o.flag("As for profile.")] = None,
    device: Annotated[str | None, o.flag("As for profile.")] = None,
    device_map: o.DeviceMap = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: Annotated[int | None, o.flag("Seed of the bootstrap. Default: 0.")] = None,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Run the structural paper's tables over models, corpora and lengths."""
    options = {name: ",".join(value) if isinstance(value, list) else value for name, value in locals().items()}
    if any("error" in cell for cell in run_command("study", options).to_dict()["cells"]):
        raise typer.Exit(1)
