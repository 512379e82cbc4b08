"""The flags that commands share. Nothing heavy is imported here, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer

from posbias.cli.help import described
from posbias.registry import KERNELS


def flag(text: str, *names: str, panel: str | None = None, **options: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **options)


_DATA, _MODEL, _OUTPUT = "Data", "Model and machine", "Output"

Model = Annotated[str, typer.Argument(help="The name of a model on the Hugging Face Hub, or a folder.")]

Data = Annotated[
    str | None,
    flag(
        "The text, as a file, a folder, - for standard input, or hf:DATASET. The default is built-in English text.",
        panel=_DATA,
        metavar="PATH",
    ),
]
Column = Annotated[str | None, flag("The column that holds the text.", panel=_DATA)]
Encoding = Annotated[
    str | None, flag("The encoding of --data, such as cp1250. By default it is detected.", panel=_DATA)
]
Length = Annotated[
    int, flag("How many tokens each prompt has, such as 512 or 4k.", panel=_DATA, parser=str, metavar="N")
]
Prompts = Annotated[int, flag("How many prompts to measure.", panel=_DATA)]
Pack = Annotated[bool, flag("Join short documents to fill prompts.", "--pack", panel=_DATA)]
Seed = Annotated[int, flag("The seed of all that is drawn at random.", panel=_DATA)]
SkipFirst = Annotated[
    int, flag("Leave the first K tokens out of the verdict. Many models park their spare attention there.", metavar="K")
]
Precision = Annotated[
    float | None,
    flag(
        "Stop once sampling noise moves influence by less than this share of the context, such as 0.01.",
        panel=_DATA,
        metavar="W",
    ),
]

Tokenizer = Annotated[str | None, flag("Use the tokenizer of this model or folder.", panel=_MODEL)]
Correction = Annotated[str | None, flag("Apply this saved correction to the model.", panel=_MODEL, metavar="DIR")]
Revision = Annotated[str | None, flag("A branch, tag or commit of the model.", panel=_MODEL)]
TrustRemoteCode = Annotated[
    bool, flag("Allow the model's own Python code to run.", "--trust-remote-code", panel=_MODEL)
]
Dtype = Annotated[str, flag("The number type: auto, float32, bfloat16, float16 or float64.", panel=_MODEL)]
Device = Annotated[str, flag("Where to run: auto, cpu, cuda, cuda:N or mps.", panel=_MODEL)]
DeviceMap = Annotated[str | None, flag("Pass auto to spread a large model over several devices.", panel=_MODEL)]
BatchSize = Annotated[
    str,
    flag(
        "How many prompts to run at a time. With auto, that falls if memory runs out.", panel=_MODEL, metavar="N|auto"
    ),
]

Out = Annotated[
    Path | None,
    flag("Save the result and its report here. A stopped run in this folder is resumed.", panel=_OUTPUT, metavar="DIR"),
]
Overwrite = Annotated[bool, flag("Start afresh, replacing the result in --out.", "--overwrite", panel=_OUTPUT)]
Json = Annotated[bool, flag("Print only the summary, as JSON.", "--json", panel=_OUTPUT)]
Quiet = Annotated[bool, flag("Print nothing but warnings and errors.", "--quiet", panel=_OUTPUT)]

Kernel = Annotated[str, flag(f"How the rollout decides what each token reads from the others. {described(KERNELS)}")]
MixingRule = Annotated[
    str,
    flag(
        "How the rollout finds the share of a layer's output that comes through attention: norm-shapley, "
        "relative-norm or token-energy."
    ),
]
RolloutRows = Annotated[
    str, flag("How many tokens the rollout samples in each layer, or all. auto samples only where all would be slow.")
]
DropSink = Annotated[bool, flag("Let the rollout ignore nearly all attention to the first token.", "--drop-sink")]
LastTokenWeight = Annotated[
    float, flag("The share of the measured loss that is the last token's. The rest is the mean of all tokens.")
]
