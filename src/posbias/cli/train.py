"""`posbias train`."""

from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Example:
  posbias train --remedy balance,observe --out results/train

{TEXT_ROWS}"""


def train(
    model: Annotated[
        str | None, typer.Argument(help="A model to fine-tune. The default is to train a small one from scratch.")
    ] = None,
    remedy: Annotated[
        list[str] | None,
        o.flag(
            "What to try, with commas between several. balance, the default, penalises uneven influence on the loss. "
            "observe penalises uneven influence on the output. reweight gives weak positions more of the loss. none "
            "trains only the baseline."
        ),
    ] = None,
    weight: Annotated[float | None, o.flag("The weight of the penalty. Each remedy has its own default.")] = None,
    every: Annotated[
        int | None, o.flag("Apply a penalty on every K-th step, K times as strongly.", metavar="K")
    ] = None,
    steps: Annotated[int, o.flag("How many steps each model is trained for.")] = 400,
    batch_size: Annotated[int, o.flag("How many prompts each step takes, on each process.")] = 16,
    learning_rate: Annotated[
        float | None, o.flag("The default is 1e-3 from scratch, 5e-5 for fine-tuning, and 5e-4 with LoRA.")
    ] = None,
    lora: Annotated[int, o.flag("Train LoRA adapters of this rank, and merge them.", metavar="RANK")] = 0,
    last_token_weight: o.LastTokenWeight = 0.85,
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 64,
    prompts: Annotated[int, o.flag("How many held-out prompts to measure, at most.")] = 256,
    tokenizer: o.Tokenizer = None,
    dtype: Annotated[str, o.flag("The number type. auto is float32, and bfloat16 trains in mixed precision.")] = "auto",
    device: o.Device = "auto",
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Try remedies against position bias during training.

    This trains one model for each remedy and one without, on the same batches. It
    then compares how evenly they use their context, and their loss, on text that
    was held out.
    """
    run_command("train", {**locals(), "remedy": ",".join(remedy or ["balance"])})
