"""`posbias birth`."""

from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Example:
  posbias birth EleutherAI/pythia-70m

{TEXT_ROWS}"""


def birth(
    model: Annotated[str, typer.Argument(help="A model name, a folder or a config.json.")] = "openai-community/gpt2",
    pretrained: Annotated[bool, o.flag("Also download and measure the trained weights.", "--pretrained")] = False,
    steps: Annotated[int, o.flag("Also train the fresh weights for this many steps, and measure on the way.")] = 0,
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
    """Show the bias that a model has before any training.

    This builds the architecture with fresh random weights, measures it, and fits
    the theory of "Lost in the Middle at Birth" (arXiv 2603.10123).
    """
    run_command("birth", locals())
