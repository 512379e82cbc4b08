"""A result of `fix`. It has no profiles.

A row that asks a question also has the fields of a row of `retrieve`. NAME below is a method, or `none` for no change.
For a chosen correction of the model, it is `after` on the test rows. A row keeps its replies when a later run no longer
judges anything on it.

Rows:
    part: What the row serves: `practice` for fitting, `validation` for choosing, or `test` for the proof. With
        `text`, `reading`, `instructions` or `missing` after one of the last two, the row watches for harm. `practice
        text` and `practice reading` keep the fit from doing any, and so do `openings` and `requests`, which the model
        continues.
    pattern: In a row that watches for harm, the regular expression that a right reply matches.
    NAME/reply: The reply with that correction of the model.
    NAME/reply_tokens: Its token ids.
    NAME/max_new_tokens: The token limit under which it was written.
    reply_tokens: In a fix of the model, the token ids of the unchanged model's reply.
    NAME/ended: How that reply ended.
    NAME/score: The reply's score, from 0 to 1.
    NAME/pick: The letter that this candidate picks, from 0.
    NAME/tie: Whether it calls a tie.
    NAME/loss: On ordinary text, the mean loss of a token.
    NAME/kl: On ordinary text, the mean KL divergence from the unchanged model.
    written: The token ids of an opening with the unchanged model's continuation.
    candidates: The candidates that were judged on this very prompt.
    attention: For the method `attention`, what the question pays each of the documents.
    ranks: The rank that each of its documents had before any change, from 0.
    rank: The rank of the relevant document before any change, from 1.
    simulated: Whether that ranking was simulated, because the data has none.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from posbias.accuracy.schema import Accuracy, Picks, Stopping
from posbias.schema import Base, Interval, Plan


class Side(Accuracy, Picks):
    """The figures before or after the correction. `accuracy` is by `positions`, by `labels` or by `ranks`."""


class Harm(TypedDict):
    """What a correction of the model costs."""

    loss_before: float
    """The loss on ordinary text without it."""
    loss: float
    """That loss with it."""
    loss_change: float
    """The relative rise."""
    loss_change_interval: Interval
    kl: float
    """The KL divergence from the unchanged model on that text, in nats a token."""
    kl_interval: Interval
    reading_before: float
    """The accuracy on reading questions without it."""
    reading: float
    """That accuracy with it."""
    reading_change: float
    """The difference."""
    reading_change_interval: Interval
    drift: float
    """The share of words in the replies to those questions that changed."""
    instructions_before: NotRequired[float]
    """The share of short instructions that the model follows without it."""
    instructions: NotRequired[float]
    """That share with it."""
    instructions_change: NotRequired[float]
    """The difference."""
    instructions_change_interval: NotRequired[Interval]
    missing_before: NotRequired[float]
    """How often the model says that an answer is missing when it is, without the correction."""
    missing: NotRequired[float]
    """That share with it."""
    missing_change: NotRequired[float]
    """The difference."""
    missing_change_interval: NotRequired[Interval]


SKILLS = {
    "reading": "the accuracy on reading questions",
    "instructions": "the share of short instructions that are followed",
    "missing": "the share of missing answers that are called missing",
}
"""For each skill in `Harm`, this says what its figure is."""


class FitPlan(TypedDict):
    """What a fix of the weights is expected to take."""

    length: int
    """The tokens of the longest prompts that it is fitted on."""
    dtype: str
    """The number type of the weights."""
    memory_gb: float
    """The memory that each process needs on its device."""
    checkpointing: bool
    """Whether activations are recomputed, for want of memory."""
    fit_seconds: float | None
    """The time of the fits and searches alone. It is None if the model does not fit this machine."""
    seconds: float | None
    """The time of everything up to the end of the proof's first look."""


class FixSummary(Base, Stopping, total=False):
    kind: Required[Literal["fix"]]
    chosen: str
    """The method that was chosen, or `none`."""
    exported: bool
    """Whether the folder `model` holds the corrected checkpoint."""
    trials: int
    """How many test trials the proof has."""
    prompt_tokens: float
    """The mean length of their prompts."""
    positions: list[float]
    """The depth of each slot, if the questions were asked at every slot."""
    before: Side
    """The test trials without a correction."""
    after: Side
    """The same trials with the chosen one."""
    change: dict[str, Any]
    """The paired change of `overall`, and where they apply of `worst` and `gap`. For picks, `steady` is that of the
    share of questions that have the same verdict in every order."""
    as_good: bool
    """Whether it was chosen for being clearly cheaper and shown to be as good, and not for a gain."""
    steadier: bool
    """Whether it was chosen because fewer verdicts change with the order, and not for a gain in accuracy."""
    measure: Literal["agreement"]
    """Only data without labels has this. The fields of accuracy then hold the agreement with the unchanged model."""
    harm: Harm | None
    """The harm on the test rows. It is None where `by_prompt` is true."""
    candidates: dict[str, dict[str, Any]]
    """Each candidate's figures on the validation trials, and why it is `ruled_out`, if it is. One that went on to
    the test trials has a `proof`, with their number, its `change` and any `harm` there, the `level` and why they
    `stopped`."""
    has_validation: bool
    """A single change of the weights has none, and the figures of the `candidates` are then those of the proof."""
    by_prompt: bool
    """Whether the chosen correction changes the prompt, or only such were tried."""
    cost: dict[str, float]
    """The `requests` and prompt `tokens` that one question takes, and the `ratio` of those tokens to before."""
    requests: int
    """How many requests the whole fix made."""
    noun: str
    """What the report calls an item."""
    labels: list[str]
    """In `choice` and `judge`, the letters."""
    ranks: list[dict[str, Any]]
    """The groups of test trials, by the `rank` that the relevant document had before any change."""
    simulated: bool
    """Whether any ranking was simulated."""
    dry_run: bool
    """If this is true, nothing was asked, and there are only the `plan` and any `fit`."""
    plan: Plan
    """The most that would have been sent."""
    fit: FitPlan
    """In a dry run that would change the weights, the time and the memory of that."""
