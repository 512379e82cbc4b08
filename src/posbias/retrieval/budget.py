"""What a run will ask for: its requests, and how many tokens a reply may take."""

from collections.abc import Sequence
from typing import Any

from posbias.errors import InputError
from posbias.render.parts import plan_sentence
from posbias.replies.room import ROOM_TO_THINK
from posbias.retrieval.answerers import Answerer
from posbias.runs.run import Run
from posbias.storage.rows import Row
from posbias.values import check_count

_LEAST_MARGIN = 16


def reply_budget(run: Run, answerer: Answerer, prompts: Sequence[Row], asked: int | None) -> int:
    """The budget `asked` for; or else the saved one while it still fits every answer; or else one that does."""
    answers = {
        answer for prompt in prompts for name in ("answers", "labels", "options") for answer in prompt.get(name, ())
    }
    longest, room = max(map(answerer.ruler.count, answers)), answerer.room(prompts)
    saved: int | None = run.earlier.get("max_new_tokens") if run.measured.rows else None
    is_extended = len(prompts) > len(run.measured.rows)
    if asked is not None:
        budget = check_count("--max-new-tokens", asked)
    elif saved and (not is_extended or run.earlier.get("max_new_tokens_given") or saved >= longest + _LEAST_MARGIN):
        budget = saved
    else:
        budget = longest + answerer.margin
        budget = budget if room is None else min(budget, max(room, longest + _LEAST_MARGIN))
    if saved and budget < saved:  # longer replies cannot be cut to what they would have been
        run.require({"max_new_tokens": budget})
    # The log-probability needs room for the whole of the first answer.
    needed = max(budget, *(len(prompt.get("answer_tokens", ())) for prompt in prompts))
    if room is not None and needed > room:
        size = max(prompt["token_count"] for prompt in prompts)
        raise InputError(
            f"A prompt of {size:,} tokens and a reply of {needed:,} do not fit the {size + room:,} of "
            f"{run.settings['model']}. Lower --items, --length or --max-new-tokens."
        )
    if budget < longest:
        run.warn(f"The longest answer has {longest:,} tokens, and a reply may take {budget:,}. Raise --max-new-tokens.")
    given = asked is not None or bool(run.earlier.get("max_new_tokens_given"))
    run.settings.update(max_new_tokens=budget, max_new_tokens_given=given)
    return budget


def announce(run: Run, left: Sequence[Row], *, at_most: bool = False) -> dict[str, Any]:
    """Say what it takes to ask the prompts that are `left`, and return those figures."""
    plan = {
        "requests": len(left),
        "prompt_tokens": sum(prompt["token_count"] for prompt in left),
        "most_new_tokens": len(left) * run.settings["max_new_tokens"],
        "estimated": run.settings.get("tokens_estimated", False),
        **({"at_most": True} if at_most else {}),
    }
    if not run.settings["max_new_tokens_given"] and "function" not in run.settings:
        plan["most_room"] = ROOM_TO_THINK
    run.tell(plan_sentence(plan))
    return plan
