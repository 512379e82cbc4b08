"""`posbias intervene`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Example:
  posbias intervene distilbert/distilgpt2 --prompts 32 --scales 0.8,1.2

{TEXT_ROWS}"""


def intervene(
    model: o.Model = "openai-community/gpt2",
    scales: Annotated[
        str | None, o.flag("Factors on the attention of all layers, tried one at a time. The default is 0.8,1.2.")
    ] = None,
    layer_scales: Annotated[str | None, o.flag("A factor for each layer, as predict --flatten prints them.")] = None,
    head_scales: Annotated[
        str | None,
        o.flag("Factors on single heads. 3.5 is head 5 of layer 3, both counted from 0.", metavar="3.5=0.5,4.0=2"),
    ] = None,
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 256,
    prompts: o.Prompts = 100,
    pack: o.Pack = False,
    precision: o.Precision = None,
    kernel: o.Kernel = "auto",
    mixing_rule: o.MixingRule = "norm-shapley",
    rollout_rows: o.RolloutRows = "auto",
    drop_sink: o.DropSink = False,
    tokenizer: o.Tokenizer = None,
    batch_size: o.BatchSize = "auto",
    dtype: o.Dtype = "auto",
    device: o.Device = "auto",
    device_map: o.DeviceMap = None,
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Test the explanation, by making attention stronger or weaker.

    This multiplies the output of whole attention layers, or of single heads. It
    sets the change that was predicted beside the change that is measured.
    """
    run_command("intervene", locals())
