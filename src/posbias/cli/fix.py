"""`posbias fix`."""

from pathlib import Path
from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command

_TASK = "Task"


def fix(
    out: Annotated[Path, o.flag("Save the result, the corrections and the corrected model here.", metavar="DIR")],
    model: Annotated[
        str | None, typer.Argument(help="A model name or a folder. Default: SmolLM2-135M-Instruct.")
    ] = None,
    method: Annotated[str, o.flag("Any of gains, lora, rope and bias, with commas.")] = "lora",
    steps: Annotated[int, o.flag("Steps of fitting gains and lora.")] = 60,
    max_harm: Annotated[float, o.flag("The largest relative rise of the loss on ordinary text.")] = 0.01,
    text: Annotated[str | None, o.flag("That ordinary text. Default: built-in English text.", metavar="PATH")] = None,
    task: Annotated[
        str | None, o.flag("kv, needle or qa. Default: fit on built-in tasks, and prove on kv.", panel=_TASK)
    ] = None,
    data: Annotated[str | None, o.flag("Your own rows, as for retrieve.", panel=_TASK, metavar="PATH")] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    positions: Annotated[int, o.flag("How many evenly spaced slots the item takes.", panel=_TASK)] = 5,
    items: Annotated[int | None, o.flag("Items in a prompt.", panel=_TASK)] = None,
    length: Annotated[int | None, o.flag("Tokens to fill, in place of --items.", panel=_TASK)] = None,
    trials: Annotated[int, o.flag("Trials of the proof at each slot.", panel=_TASK)] = 24,
    template: Annotated[str | None, o.flag("A text or a file with {context} and {question}.", panel=_TASK)] = None,
    chat_template: Annotated[bool, o.flag("Put prompts through the model's chat template.", panel=_TASK)] = True,
    template_options: Annotated[str | None, o.flag("Variables of that template.", panel=_TASK, metavar="JSON")] = None,
    scorer: Annotated[str, o.flag("words, study or exact.", panel=_TASK)] = "words",
    max_new_tokens: Annotated[int | None, o.flag("Default: the longest answer plus 32.", panel=_TASK)] = None,
    tokenizer: o.Tokenizer = None,
    batch_size: o.BatchSize = "auto",
    dtype: o.Dtype = "auto",
    device: o.Device = "auto",
    device_map: o.DeviceMap = None,
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Correct a model's position bias, and prove the gain on separate trials."""
    run_command("fix", locals())
