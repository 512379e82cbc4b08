"""`posbias profile`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.output import run_command


def profile(
    model: o.Model = "openai-community/gpt2",
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 256,
    prompts: o.Prompts = 100,
    pack: o.Pack = False,
    whole_prompts: Annotated[bool, o.flag("Take each document uncut, on a relative axis.", "--whole-prompts")] = False,
    target_column: Annotated[str | None, o.flag("The answer to explain in place of the top token.")] = None,
    precision: o.Precision = None,
    rollout: Annotated[bool, o.flag("Explain the measurement by attention rollout.")] = True,
    kernel: o.Kernel = "auto",
    mixing_rule: o.MixingRule = "norm-shapley",
    rollout_rows: o.RolloutRows = "auto",
    drop_sink: o.DropSink = False,
    heads: Annotated[bool, o.flag("Also map which attention heads make the two peaks.", "--heads")] = False,
    skip_first: o.SkipFirst = 0,
    blank_out: Annotated[bool, o.flag("Also measure by zeroing each embedding in turn.", "--blank-out")] = False,
    blank_out_prompts: Annotated[int, o.flag("How many prompts --blank-out takes.")] = 4,
    ablations: Annotated[bool, o.flag("Compare kernels and rules, and test assumptions.", "--ablations")] = False,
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
    """Measure a model's position bias on text, and explain it."""
    run_command("profile", locals())
