"""`posbias fix`."""

from pathlib import Path
from typing import Annotated

from posbias.cli import asking as a
from posbias.cli import options as o
from posbias.cli.help import TASK_ROWS, described
from posbias.cli.output import run_command
from posbias.registry import CORRECTIONS

EXAMPLES = f"""\
Examples:
  posbias fix --out results/fix
  posbias fix MODEL --task qa --data questions.jsonl --out results/qa-fix

{TASK_ROWS}"""


def fix(
    out: Annotated[Path, o.flag("Save the result, the corrections and the corrected model here.", metavar="DIR")],
    model: a.Model = None,
    method: Annotated[
        str | None,
        o.flag(
            f"What to try, with commas between several. {described(CORRECTIONS)} prompt changes only the prompt. "
            "The default is lora, but prompt for a server and for the tasks choice and judge."
        ),
    ] = None,
    steps: Annotated[int, o.flag("How many steps gains and lora are fitted for.")] = 80,
    max_harm: Annotated[float, o.flag("By what share a correction may raise the loss on ordinary text.")] = 0.01,
    text: Annotated[
        str | None, o.flag("A file of that ordinary text. The default is built-in English text.", metavar="PATH")
    ] = None,
    task: Annotated[
        str | None,
        o.flag(f"{a.TASK_HELP} The default is to fit on built-in look-ups, and to prove on kv.", panel=a.TASK),
    ] = None,
    data: a.Data = None,
    column: o.Column = None,
    columns: a.Columns = None,
    encoding: o.Encoding = None,
    positions: a.Positions = 5,
    items: a.Items = None,
    length: Annotated[
        str | None, o.flag("How many tokens to fill, such as 8k, in place of --items.", panel=a.TASK, metavar="N")
    ] = None,
    hops: a.Hops = None,
    distances: a.Distances = None,
    trials: Annotated[
        int | None,
        o.flag("How many questions the proof asks. The default is 24, or 100 for changes to the prompt.", panel=a.TASK),
    ] = None,
    system: a.System = None,
    template: a.Template = None,
    item_template: a.ItemTemplate = None,
    chat_template: a.ChatTemplate = True,
    template_options: a.TemplateOptions = None,
    scorer: a.Scorer = None,
    max_new_tokens: a.MaxNewTokens = None,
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
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Win back the answers that a model loses, and prove the gain.

    This tries corrections of the model, or of the prompt where the weights cannot
    be changed. It chooses one on some trials, or none if none clearly helps. It
    then measures accuracy before and after on other trials.
    """
    run_command("fix", locals())
