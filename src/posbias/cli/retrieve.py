"""`posbias retrieve`."""

from typing import Annotated

from posbias.cli import asking as a
from posbias.cli import options as o
from posbias.cli.help import TASK_ROWS
from posbias.cli.output import run_command

_GATE = "Failing a build"

EXAMPLES = f"""\
Examples:
  posbias retrieve --out results/kv
  posbias retrieve MODEL --base-url URL --task qa --data questions.jsonl

{TASK_ROWS}"""


def retrieve(
    model: a.Model = None,
    task: Annotated[str, o.flag(a.TASK_HELP, panel=a.TASK)] = "kv",
    data: a.Data = None,
    column: o.Column = None,
    columns: a.Columns = None,
    encoding: o.Encoding = None,
    positions: a.Positions = 5,
    items: a.Items = None,
    length: Annotated[
        list[str] | None,
        o.flag(
            "How many tokens to fill, such as 8k, in place of --items. Several lengths give a heat map.",
            panel=a.TASK,
            metavar="N,M",
        ),
    ] = None,
    hops: a.Hops = None,
    distances: a.Distances = None,
    trials: Annotated[int, o.flag("How many questions to ask. Each is asked at every slot.", panel=a.TASK)] = 24,
    system: a.System = None,
    template: a.Template = None,
    item_template: a.ItemTemplate = None,
    chat_template: a.ChatTemplate = True,
    template_options: a.TemplateOptions = None,
    scorer: a.Scorer = None,
    max_new_tokens: a.MaxNewTokens = None,
    influence_trials: Annotated[
        int, o.flag("On a local model, also measure each token's influence in this many trials.")
    ] = 4,
    fail_under: Annotated[
        float | None, o.flag("Exit with 3 if the worst slot's accuracy is below this, such as 0.8.", panel=_GATE)
    ] = None,
    fail_gap: Annotated[
        float | None, o.flag("Exit with 3 if the best and the worst slot are further apart than this.", panel=_GATE)
    ] = None,
    base_url: a.BaseUrl = None,
    api_key_env: a.ApiKeyEnv = None,
    concurrency: a.Concurrency = 4,
    timeout: a.Timeout = 120.0,
    retries: a.Retries = 4,
    extra_body: a.ExtraBody = None,
    dry_run: a.DryRun = False,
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
    """Find where in the prompt a model misses facts.

    Each trial asks one question several times. The item that holds the answer
    moves through the prompt from one slot to the next, and all else stays. The
    report gives the accuracy in each slot.
    """
    run_command("retrieve", {**locals(), "length": ",".join(length) if length else None})
