"""A result of `retrieve`. With a local model, its profile `gradient` is the influence on the right answer.

There is a row for each trial, length, distance and slot, in that order.

Rows:
    digest: A hash of the trial's data, by which `compare` tells whether two runs had the same.
    question: The question.
    answers: The answers that count as right.
    prompt: The text of the prompt, before any chat template.
    length: The number of tokens that the prompt was to fill, or None if `items` set its size.
    slot: Which of the positions the relevant item takes, from 0.
    group: If several trials share their contexts, the number of the first of them.
    context: Which of that group's contexts the prompt has, from 0.
    place: How many items come before the relevant one.
    items: How many items the prompt has.
    relevant: How many of them are needed for the answer, if more than one is.
    distance: In a chain, the share of the other facts that come between its first fact and its last.
    between: Their number.
    span: The characters of `prompt` at which the relevant items start and stop.
    token_start: The token at which they start.
    token_stop: The token at which they stop.
    token_count: The tokens of the whole prompt.
    labels: In `choice` and `judge`, the letters of the options.
    order: For each letter, the option's place in the data.
    options: In `choice`, the texts of the options as they are shown.
    messages: In `chat` and `tools`, the messages that were sent, without any of `system`.
    tools: The definitions of the tools that were sent with them.
    arguments: For each argument of the right call, its right values, if those are known.
    kind: In `chat`, whether a `fact` or an `instruction` is to be remembered.
    boilerplate: For a log, the words that the model puts into many replies, and that agreement leaves out.
    answer_tokens: For a local model, the token ids of the right answer.
    label_tokens: For a local model, the token id of each letter.
    reply: The model's reply, with any reasoning.
    ended: How the reply ended: `stop`, `limit`, `cut_off`, `empty`, `refused`, `filtered` or `failed`.
    max_new_tokens: The token limit under which it was written.
    error: The server's message, if the request failed.
    status: Its HTTP status.
    server_tokens: The tokens of the prompt, by the server's count.
    server_reply_tokens: The tokens of the reply, by the server's count.
    fewest_tokens: No tokenizer gives the whole prompt fewer tokens than this.
    prompt_cut: Whether the server was found to cut the prompt short.
    log_probability: The log-probability of the right answer as the start of the reply.
    label_log_probabilities: The log-probability of each letter.
    reasoned: Whether the reply holds reasoning before its answer.
    pick: Which letter the reply picks, from 0, or None if it picks none.
    tie: Whether a judge's reply calls a tie.
    called: The names of the tools that the reply calls.
    score: From 0 to 1, or None if the reply could not be scored.
    outcome: `correct` or `wrong`; or `empty`, `refused`, `cut_off`, `unreadable` or `tie`, which score 0; or why there
        is no score: `failed`, `filtered`, `prompt_cut` or `unlabelled`.
    right_by: The built-in scorers that accept the reply.
    alone/FIELD: In the first row of a trial, the `prompt` with the relevant item alone, and the fields of its reply.
    no_item/FIELD: The same for the prompt without any item.
    gradient: In the first `influence_trials` trials, the influence of each token of the prompt on the answer.
    wording: The start of the reply that was put before the answer for that measurement.
    explained: The answer as it was worded there.
"""

from typing import Any, Literal, Required

from posbias.accuracy.schema import Findings, Stopping, TaskFigures
from posbias.schema import Base, Interval, Number, Plan


class RetrieveSummary(Base, Findings, Stopping, TaskFigures, total=False):
    kind: Required[Literal["retrieve"]]
    trials: int
    """How many questions were asked."""
    positions: list[float]
    """The depth of each slot, from 0 for the first item to 1 for the last."""
    token_positions: list[float]
    """The mean token at which the item starts in each slot."""
    places: list[float]
    """The mean number of the item in each slot, from 1."""
    items: float
    """The mean number of items in a prompt."""
    items_vary: bool
    """Whether those numbers differ between trials."""
    noun: str
    """What the report calls an item."""
    prompt_tokens: float
    """The mean length of a prompt."""
    gap_ruled_out: Number
    """If no difference is shown, the trials rule out any gap above this."""
    alone: Number
    """The accuracy with the relevant item and no other."""
    alone_interval: Interval
    no_item: Number
    """The accuracy without any item."""
    no_item_interval: Interval
    noise_floor: Number
    """For a log, how often a reply disagrees with the reference when the very same prompt is asked again."""
    lost_to_context: Number
    """`alone` minus `overall`, paired by trial. A fix can win back this much."""
    lost_to_context_interval: Interval
    effective_length: int | None
    """With several lengths, the longest at which, as at each shorter one, the worst slot keeps 85% of the accuracy at
    the shortest. It is None if the shortest already fails."""
    effective_length_interval: list[int]
    """The longest length that is shown to keep that share, and the longest that is not shown to lose it, or 0."""
    by_length: list[dict[str, Any]]
    """The accuracy and the verdict for each `length`."""
    lengths_left_out: list[int]
    """The lengths that the main figures leave out, because too few of their replies could be scored."""
    log_probability: list[Number]
    """The mean log-probability of the right answer in each slot."""
    log_probability_interval: list[Interval]
    log_probability_error: list[Number]
    """Like `accuracy_error`."""
    log_probability_p_value: float
    """Like `p_value`."""
    influence: list[Number]
    """The influence at the item's place in each slot, where 1 is the average of the prompt."""
    influence_interval: list[Interval]
    influence_prompts: int
    """How many prompts that was measured on."""
    item_positions: list[float]
    """Where in the whole prompt the item is in each slot, from 0 to 1."""
    agreement: dict[str, Any]
    """The rank correlation of `influence` with the `accuracy`, and with the `log_probability`."""
    scorers: dict[str, Any]
    """For each built-in scorer, how many replies it finds `right` and on how many it would `disagree`."""
    failures: list[dict[str, Any]]
    """Some replies that were not right."""
    server_tokens: dict[str, float]
    """The tokens of prompts and replies, by the server's count."""
    fix_command: str
    """The call of `fix` for the same model, task and prompt."""
    dry_run: bool
    """If this is true, nothing was asked, and there is only the `plan`."""
    plan: Plan
    """What would have been sent."""
