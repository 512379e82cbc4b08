"""The flags that `retrieve` and `fix` share: the task, the prompt and the server."""

from typing import Annotated

import typer

from posbias.cli.options import flag

TASK, _PROMPT, _SERVER = "Task", "Prompt", "Server"
TASK_NAMES = "kv, needle, qa, chain, choice or judge"

Model = Annotated[
    str | None, typer.Argument(help="A model name, a folder, or a name on the server. Default: SmolLM2-135M-Instruct.")
]
Data = Annotated[str | None, flag("The task's rows, or the filler text of needle.", panel=TASK, metavar="PATH")]
Columns = Annotated[
    str | None, flag("Which column plays which role, as in question=query,documents=hits.", panel=TASK, metavar="PAIRS")
]
Positions = Annotated[int, flag("How many evenly spaced slots the item takes.", panel=TASK)]
Items = Annotated[
    int | None, flag("Items in a prompt. Default: the row's own, or 10 for qa and 24 for kv and chain.", panel=TASK)
]
Hops = Annotated[int | None, flag("How many facts a chain has. Default: 2.", panel=TASK)]
Distances = Annotated[
    str | None,
    flag("Shares of the other facts to put inside a chain. Default: 0, 1/3, 2/3.", panel=TASK, metavar="X,Y"),
]
Scorer = Annotated[
    str | None,
    flag("words (whole words), study (the paper's rule) or exact. Default: a saved run's, or words.", panel=TASK),
]

System = Annotated[str | None, flag("A system message, as a text or a file.", panel=_PROMPT, metavar="TEXT")]
Template = Annotated[str | None, flag("A text or a file with {context} and {question}.", panel=_PROMPT, metavar="TEXT")]
ItemTemplate = Annotated[
    str | None,
    flag("The wording of each item, with {number}, {title}, {text} or other fields.", panel=_PROMPT, metavar="TEXT"),
]
ChatTemplate = Annotated[
    bool, flag("Without it, the bare prompt is sent: for a base model on a server, to /completions.", panel=_PROMPT)
]
TemplateOptions = Annotated[
    str | None,
    flag("""Variables of the chat template, such as '{"enable_thinking": false}'.""", panel=_PROMPT, metavar="JSON"),
]
MaxNewTokens = Annotated[
    int | None,
    flag("Default: the longest answer plus 32; plus 256 on a chat server; more if a model thinks.", panel=_PROMPT),
]

BaseUrl = Annotated[str | None, flag("An OpenAI-compatible server.", panel=_SERVER, metavar="URL")]
ApiKeyEnv = Annotated[str, flag("The variable that holds the key.", panel=_SERVER)]
Concurrency = Annotated[int, flag("Requests at a time.", panel=_SERVER)]
Timeout = Annotated[float, flag("Seconds to wait for a whole reply.", panel=_SERVER)]
Retries = Annotated[int, flag("Further tries of a request that fails.", panel=_SERVER)]
ExtraBody = Annotated[str | None, flag("Further fields of each request.", panel=_SERVER, metavar="JSON")]
DryRun = Annotated[bool, flag("Only count the requests and tokens left.", "--dry-run", panel=_SERVER)]
