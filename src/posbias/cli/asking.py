"""The flags that `retrieve` and `fix` share: the task, the prompt and the server."""

from typing import Annotated

import typer

from posbias.cli.help import described
from posbias.cli.options import flag
from posbias.registry import TASKS

TASK, _PROMPT, _SERVER = "Task", "Prompt", "Server"
TASK_HELP = f"What the model is asked. {described(TASKS)}"

Model = Annotated[
    str | None,
    typer.Argument(
        help="A name on the Hugging Face Hub or on the server, or a folder. The default is SmolLM2-135M-Instruct."
    ),
]
Data = Annotated[
    str | None, flag("A file with the task's rows. Their form is shown below.", panel=TASK, metavar="PATH")
]
Columns = Annotated[
    str | None, flag("Which column plays which role, as in question=query,documents=hits.", panel=TASK, metavar="PAIRS")
]
Positions = Annotated[int, flag("How many slots there are, evenly spaced from first to last.", panel=TASK)]
Items = Annotated[
    int | None,
    flag(
        "How many items a prompt has. The default is the row's own number, or 10 for qa and 24 for kv and chain.",
        panel=TASK,
    ),
]
Hops = Annotated[int | None, flag("How many facts a chain has. The default is 2.", panel=TASK)]
Distances = Annotated[
    str | None,
    flag(
        "The shares of the other facts that come between those of a chain. The default is none, a third and two "
        "thirds.",
        panel=TASK,
        metavar="X,Y",
    ),
]
Scorer = Annotated[
    str | None,
    flag(
        "When a reply is right. words needs it to state the answer as whole words, exact needs the answer alone, and "
        "study accepts it even inside a word. The default is that of a saved run, or else words.",
        panel=TASK,
    ),
]

System = Annotated[str | None, flag("A system message, as a text or a file.", panel=_PROMPT, metavar="TEXT")]
Template = Annotated[
    str | None,
    flag(
        "The wording of the prompt, as a text or a file with {context} and {question}.", panel=_PROMPT, metavar="TEXT"
    ),
]
ItemTemplate = Annotated[
    str | None,
    flag("The wording of each item, with {number}, {title}, {text} or other fields.", panel=_PROMPT, metavar="TEXT"),
]
ChatTemplate = Annotated[
    bool,
    flag(
        "Whether to wrap the prompt in the model's chat template. Turn it off for a base model on a server.",
        panel=_PROMPT,
    ),
]
TemplateOptions = Annotated[
    str | None,
    flag("""Variables of the chat template, such as '{"enable_thinking": false}'.""", panel=_PROMPT, metavar="JSON"),
]
MaxNewTokens = Annotated[
    int | None,
    flag(
        "A fixed limit on the tokens of a reply. Without it, a reply that runs out of room before its answer is asked "
        "again with more, up to 32,768.",
        panel=_PROMPT,
    ),
]

BaseUrl = Annotated[str | None, flag("The address of an OpenAI-compatible server.", panel=_SERVER, metavar="URL")]
ApiKeyEnv = Annotated[
    str | None,
    flag(
        "The name of the environment variable that holds the key. Without it, only OpenAI's own address gets a key, "
        "from OPENAI_API_KEY.",
        panel=_SERVER,
        metavar="NAME",
    ),
]
Concurrency = Annotated[int, flag("How many requests to send at a time.", panel=_SERVER)]
Timeout = Annotated[float, flag("How many seconds to wait for a whole reply.", panel=_SERVER)]
Retries = Annotated[int, flag("How often to repeat a request that fails.", panel=_SERVER)]
ExtraBody = Annotated[str | None, flag("Further fields to send with each request.", panel=_SERVER, metavar="JSON")]
DryRun = Annotated[bool, flag("Count the requests and their tokens, and send nothing.", "--dry-run", panel=_SERVER)]
