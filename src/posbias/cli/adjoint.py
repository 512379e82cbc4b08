"""`posbias adjoint`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.output import run_command


def adjoint(
    model: o.Model = "openai-community/gpt2",
    last_token_weight: o.LastTokenWeight = 0.85,
    rate: Annotated[bool, o.flag("Also measure how training would move the density.", "--rate")] = False,
    observability: Annotated[bool, o.flag("Also estimate the Gramian traces.", "--observability")] = False,
    probes: Annotated[int, o.flag("Random directions a prompt, for --observability.")] = 4,
    skip_first: o.SkipFirst = 0,
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 256,
    prompts: o.Prompts = 100,
    pack: o.Pack = False,
    precision: o.Precision = None,
    tokenizer: o.Tokenizer = None,
    batch_size: o.BatchSize = "auto",
    dtype: o.Dtype = "auto",
    device: o.Device = "auto",
    device_map: o.DeviceMap = None,
    correction: o.Correction = None,
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Explain which paths through the model make the bias."""
    run_command("adjoint", locals())
