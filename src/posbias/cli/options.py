"""The flags that commands share. Nothing heavy is imported here, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(text: str, *names: str, panel: str | None = None, **options: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **options)


_DATA, _MODEL, _OUTPUT = "Data", "Model and machine", "Output"

Model = Annotated[str, typer.Argument(help="A Hugging Face model name, or a folder.")]

Data = Annotated[
    str | None,
    flag(
        "A file, a folder, - for standard input, or hf:DATASET. Default: built-in English text.",
        panel=_DATA,
        metavar="PATH",
    ),
]
Column = Annotated[str | None, flag("The column that holds the text.", panel=_DATA)]
Encoding = Annotated[str | None, flag("The encoding of --data, such as cp1250. Default: detected.", panel=_DATA)]
Length = Annotated[int, flag("Tokens in each prompt, such as 512 or 4k.", panel=_DATA, parser=str, metavar="N")]
Prompts = Annotated[int, flag("How many prompts to measure.", panel=_DATA)]
Pack = Annotated[bool, flag("Join short documents to fill prompts.", "--pack", panel=_DATA)]
Seed = Annotated[int, flag("Seed of everything random, such as the bootstrap.", panel=_DATA)]
SkipFirst = Annotated[int, flag("Leave the first K tokens (attention sinks) out of the regions.", metavar="K")]
Precision = Annotated[float | None, flag("Stop early, once the profile is known to this W1.", panel=_DATA, metavar="W")]

Tokenizer = Annotated[str | None, flag("Use the tokenizer of this model or folder.", panel=_MODEL)]
Correction = Annotated[str | None, flag("Apply this saved correction to the model.", panel=_MODEL, metavar="DIR")]
Revision = Annotated[str | None, flag("A branch, tag or commit of the model.", panel=_MODEL)]
TrustRemoteCode = Annotated[
    bool, flag("Allow the model's own Python code to run.", "--trust-remote-code", panel=_MODEL)
]
Dtype = Annotated[str, flag("auto, float32, bfloat16, float16 or float64.", panel=_MODEL)]
Device = Annotated[str, flag("auto, cpu, cuda, cuda:N or mps.", panel=_MODEL)]
DeviceMap = Annotated[str | None, flag("auto spreads a large model over devices.", panel=_MODEL)]
BatchSize = Annotated[
    str, flag("Prompts at a time; auto backs off when memory runs out.", panel=_MODEL, metavar="N|auto")
]

Out = Annotated[
    Path | None,
    flag("Save the result and its report here; resumes a stopped run.", panel=_OUTPUT, metavar="DIR"),
]
Overwrite = Annotated[bool, flag("Start afresh, replacing the result in --out.", "--overwrite", panel=_OUTPUT)]
Json = Annotated[bool, flag("Print only the summary, as JSON.", "--json", panel=_OUTPUT)]
Quiet = Annotated[bool, flag("Print nothing but warnings and errors.", "--quiet", panel=_OUTPUT)]

Kernel = Annotated[str, flag("auto, contribution, attention, positional, or jacobian for any token mixer.")]
MixingRule = Annotated[str, flag("norm-shapley, relative-norm or token-energy.")]
RolloutRows = Annotated[str, flag("Rows of each layer's kernel to sample: a number, all or auto.")]
DropSink = Annotated[bool, flag("Nearly remove the first token's column from each kernel.", "--drop-sink")]
LastTokenWeight = Annotated[float, flag("The share of the last token in the loss whose density is measured.")]
