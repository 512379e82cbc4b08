"""`posbias retrieve`."""

from typing import Annotated

import typer

from posbias.cli import options as o
from posbias.cli.output import run_command

_SERVER = "Server"


def retrieve(
    model: Annotated[
        str | None,
        typer.Argument(help="A model name, a folder, or a name on the server. Default: SmolLM2-135M-Instruct."),
    ] = None,
    task: Annotated[str, o.flag("kv, needle or qa.")] = "kv",
    data: Annotated[str | None, o.flag("The rows of kv or qa, or the filler text of needle.", metavar="PATH")] = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    positions: Annotated[int, o.flag("How many evenly spaced slots the item takes.")] = 5,
    items: Annotated[
        int | None, o.flag("Items in a prompt. Default: the row's own, or 24 for kv and 10 for qa.")
    ] = None,
    length: Annotated[
        list[str] | None, o.flag("Tokens to fill, in place of --items; several give a heat map.", metavar="N,M")
    ] = None,
    trials: Annotated[int, o.flag("Trials at each slot.")] = 24,
    template: Annotated[str | None, o.flag("A text or a file with {context} and {question}.")] = None,
    chat_template: Annotated[
        bool, o.flag("Without it, the bare prompt is sent: for a base model on a server, to /completions.")
    ] = True,
    template_options: Annotated[
        str | None, o.flag("""Variables of the chat template, such as '{"enable_thinking": false}'.""", metavar="JSON")
    ] = None,
    scorer: Annotated[
        str | None,
        o.flag("words (whole words), study (the paper's rule) or exact. Default: that of a saved run, or else words."),
    ] = None,
    max_new_tokens: Annotated[
        int | None, o.flag("Default: the longest answer plus 32; plus 256 on a chat server; more if a model thinks.")
    ] = None,
    influence_trials: Annotated[int, o.flag("Trials that also get a gradient profile, on a local model.")] = 4,
    base_url: Annotated[str | None, o.flag("An OpenAI-compatible server.", panel=_SERVER, metavar="URL")] = None,
    api_key_env: Annotated[str, o.flag("The variable that holds the key.", panel=_SERVER)] = "OPENAI_API_KEY",
    concurrency: Annotated[int, o.flag("Requests at a time.", panel=_SERVER)] = 4,
    timeout: Annotated[float, o.flag("Seconds to wait for a whole reply.", panel=_SERVER)] = 120.0,
    retries: Annotated[int, o.flag("Further tries of a request that fails.", panel=_SERVER)] = 4,
    extra_body: Annotated[str | None, o.flag("Further fields of each request.", panel=_SERVER, metavar="JSON")] = None,
    dry_run: Annotated[bool, o.flag("Only count the requests and tokens left.", "--dry-run", panel=_SERVER)] = False,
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
    """Find where in the prompt a model misses facts."""
    run_command("retrieve", {**locals(), "length": ",".join(length) if length else None})
