"""`posbias intervene`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.output import run_command


def intervene(
    model: o.Model = "openai-community/gpt2",
    scales: Annotated[str | None, o.flag("Multipliers to try on all layers. Default: 0.8,1.2.")] = None,
    layer_scales: Annotated[str | None, o.flag("One multiplier a layer, as `predict --flatten` prints them.")] = None,
    head_scales: Annotated[
        str | None, o.flag("Multipliers of single heads, as layer.head counted from 0.", metavar="3.5=0.5,4.0=2")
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
    """Scale whole layers' token mixing or single heads, and test what is predicted."""
    run_command("intervene", locals())
