"""`posbias adjoint`."""

from typing import Annotated

from posbias.cli import options as o
from posbias.cli.help import TEXT_ROWS
from posbias.cli.output import run_command

EXAMPLES = f"""\
Example:
  posbias adjoint EleutherAI/pythia-70m --prompts 16 --rate

{TEXT_ROWS}"""


def adjoint(
    model: o.Model = "openai-community/gpt2",
    last_token_weight: o.LastTokenWeight = 0.85,
    rate: Annotated[bool, o.flag("Also measure how a step of training would change the profile.", "--rate")] = False,
    observability: Annotated[
        bool,
        o.flag(
            "Also estimate how far each position can move the whole output, and not just the loss.", "--observability"
        ),
    ] = False,
    probes: Annotated[int, o.flag("How many random directions --observability tries on each prompt.")] = 4,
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
    """Find which paths through the model make the bias.

    The adjoint is the gradient of the loss at each input token. This splits it
    into the part that takes the skip connections, the part from later tokens that
    attend to the token, and the part from the token's own layers.
    """
    run_command("adjoint", locals())
