"""`posbias profile`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Examples:
  posbias profile openai-community/gpt2 --prompts 32 --out results/gpt2
  posbias profile MODEL --data corpus.jsonl --length 128

{TEXT_ROWS}"""


def profile(
    model: o.Model = "openai-community/gpt2",
    data: o.Data = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    length: o.Length = 256,
    prompts: o.Prompts = 100,
    pack: o.Pack = False,
    whole_prompts: Annotated[
        bool, o.flag("Take each document uncut as one prompt, and give positions as shares of it.", "--whole-prompts")
    ] = False,
    target_column: Annotated[
        str | None, o.flag("With --whole-prompts, explain the answer in this column instead of the likeliest token.")
    ] = None,
    precision: o.Precision = None,
    rollout: Annotated[bool, o.flag("Whether to add the rollouts. It is faster without.")] = True,
    kernel: o.Kernel = "auto",
    mixing_rule: o.MixingRule = "norm-shapley",
    rollout_rows: o.RolloutRows = "auto",
    drop_sink: o.DropSink = False,
    heads: Annotated[
        bool, o.flag("Also find the attention heads that favour the start and the end.", "--heads")
    ] = False,
    skip_first: o.SkipFirst = 0,
    blank_out: Annotated[
        bool, o.flag("Also measure without gradients, by blanking out each token in turn.", "--blank-out")
    ] = False,
    blank_out_prompts: Annotated[int, o.flag("How many prompts --blank-out takes.")] = 4,
    ablations: Annotated[
        bool, o.flag("Also try every kernel and mixing rule, and test the rollout's assumptions.", "--ablations")
    ] = False,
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
    """Measure how much each position of a text influences a model.

    The result is a profile, which gives each position its share of the influence
    on the next token. Beside it stands a rollout, which explains the profile by
    following the attention through the layers.
    """
    run_command("profile", locals())
