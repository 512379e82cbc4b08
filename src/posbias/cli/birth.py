"""`posbias birth`."""

from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command


def birth(
    model: Annotated[str, typer.Argument(help="A model name, a folder or a config.json.")] = "openai-community/gpt2",
    pretrained: Annotated[bool, o.flag("Also download and measure the trained weights.", "--pretrained")] = False,
    steps: Annotated[int, o.flag("Also train for this many steps, measuring on the way.")] = 0,
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 256,
    prompts: o.Prompts = 16,
    pack: o.Pack = False,
    tokenizer: o.Tokenizer = None,
    batch_size: o.BatchSize = "auto",
    dtype: o.Dtype = "auto",
    device: o.Device = "auto",
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Show the U-shape of an architecture with fresh random weights."""
    run_command("birth", locals())
