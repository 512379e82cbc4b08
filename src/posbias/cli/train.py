"""`posbias train`."""

from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command


def train(
    model: Annotated[
        str | None, typer.Argument(help="A model to fine-tune. Default: a small one from scratch.")
    ] = None,
    remedy: Annotated[
        list[str] | None, o.flag("none, balance (the default), reweight or observe; several allowed.")
    ] = None,
    weight: Annotated[float | None, o.flag("Weight of the penalty. Default: each remedy's own.")] = None,
    every: Annotated[
        int | None, o.flag("Apply a penalty on every K-th step, K times as strongly.", metavar="K")
    ] = None,
    steps: Annotated[int, o.flag("Optimiser steps of each run.")] = 400,
    batch_size: Annotated[int, o.flag("Windows in each step, on each process.")] = 16,
    learning_rate: Annotated[
        float | None, o.flag("Default: 1e-3 from scratch, 5e-5 to fine-tune, 5e-4 with LoRA.")
    ] = None,
    lora: Annotated[int, o.flag("Train LoRA adapters of this rank, and merge them.", metavar="RANK")] = 0,
    last_token_weight: o.LastTokenWeight = 0.85,
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 64,
    prompts: Annotated[int, o.flag("The most held-out windows to measure.")] = 256,
    tokenizer: o.Tokenizer = None,
    dtype: Annotated[str, o.flag("auto (float32), float32, or bfloat16 for mixed precision.")] = "auto",
    device: o.Device = "auto",
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Train with remedies against position bias, beside a baseline."""
    run_command("train", {**locals(), "remedy": ",".join(remedy or ["balance"])})
