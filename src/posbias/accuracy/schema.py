"""The figures that `retrieve`, `compare` and `fix` share."""

from typing import Any, Literal, TypedDict

from posbias.schema import Interval, Number, Usage


class Accuracy(TypedDict, total=False):
    """How often the replies are right."""

    accuracy: list[Number]
    """The share of right replies in each slot."""
    accuracy_interval: list[Interval]
    overall: Number
    """The mean of the slots."""
    overall_interval: Interval
    worst: Number
    """The accuracy of the worst slot."""
    worst_interval: Interval
    gap: Number
    """The accuracy of the best slot minus that of the worst."""
    gap_interval: Interval


class Picks(TypedDict, total=False):
    """How the picks of `choice` and `judge` depend on the order of the options."""

    compared: int
    """How many questions got a readable reply in every order."""
    changed: Number
    """The share of those whose answer changes with the order."""
    changed_interval: Interval
    ties: Number
    """The share of their replies that call a tie. For the method `vote`, a lot decides those."""
    picks: list[Number]
    """How often each letter is picked."""
    picks_interval: list[Interval]
    first_picks: Number
    """How often the first letter is."""
    picks_p_value: float
    """The chance of picks this uneven from a model without order bias."""


class Findings(Accuracy, total=False):
    """What the accuracy says about position."""

    verdict: dict[str, str]
    """Its `shape` is `u-shaped`, `primacy`, `recency`, `uneven`, `no difference`, `fails everywhere`,
    `succeeds everywhere`, `unscored` or `unlabelled`."""
    p_value: float
    """The chance of slots this different if position did not matter."""
    accuracy_error: list[Number]
    """The standard error of each slot, without the part that all slots share."""
    counts: dict[str, list[int]]
    """For each outcome, how many replies have it in each slot."""


class TaskFigures(Picks, total=False):
    """The figures that only some tasks have."""

    measure: Literal["agreement"]
    """Only a log without answers has this. Each field of accuracy then holds the agreement with the reference, which
    is the model's own reply to the relevant passage alone."""
    by_distance: list[dict[str, Any]]
    """For a chain, the accuracy and the verdict at each `distance`."""
    by_kind: list[dict[str, Any]]
    """The accuracy and the verdict by `kind`: in `chat` of what is remembered, and in `tools` for the name alone."""
    no_call: Number
    """In `tools`, the share of replies that call no tool."""
    distance_p_value: float
    """The chance of distances this different if the distance did not matter."""
    labels: list[str]
    """In `choice` and `judge`, the letters."""
    unreadable: int
    """How many replies did not clearly pick one."""
    by_probability: dict[str, Any]
    """The accuracy and the picks if the likeliest letter is taken in place of the reply."""


class Stopping(TypedDict, total=False):
    """Why a run has as many trials as it has, and what they took."""

    stopped: str
    """`clear` if the verdict was, `rows` if the data ran out, `budget` if that was spent, `limit` at 1,000 trials, and
    `trials` if their number was given. `saved` means that saved replies were only scored again, and `unscored` that too
    many requests failed or had no readable reply."""
    level: float
    """The chance of an error that the last look was allowed. Its tests and intervals are at that level."""
    usage: Usage
    """What the run has asked."""
