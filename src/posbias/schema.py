"""The parts that several kinds of result share. Each feature's own `schema` has the rest.

A summary is strict JSON, in which a number that is undefined or infinite is None. An estimate `x` has its 95% bounds
beside it as `x_interval`. A key can be absent if it depends on the options, or if an earlier release did not save it.

Rows:
    index: The row's number, from 0.
    document: The number of the document that the prompt was cut from, or of the trial that it belongs to.
    tokens: The token ids of the prompt. A server or a function has none.
    boundaries: With `pack`, the positions at which a further document begins.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias, TypedDict

Row: TypeAlias = dict[str, Any]
"""The named values of one prompt: NumPy arrays, or anything that JSON can hold."""
Fields: TypeAlias = Mapping[str, Any]
"""Any part of a summary, for code that takes the name of a key as an argument."""
Number: TypeAlias = float | None
Interval: TypeAlias = list[Number]


class Profiles(TypedDict):
    """The profiles of a result."""

    profiles: dict[str, list[float]]
    """Each profile by name. A profile gives each position its share of the influence, and sums to 1."""
    bands: NotRequired[dict[str, dict[str, list[Number]]]]
    """For each profile, the `low` and `high` end of its 95% interval at each position."""
    noise: NotRequired[dict[str, Number]]
    """For each profile, the W1 distance by which sampling alone would move it in at most 5% of runs."""


class Base(Profiles):
    """What every summary has."""

    # A command builds its summary without the first two, and its run then adds them.
    format: NotRequired[int]
    """The version of the saved format."""
    settings: NotRequired[dict[str, Any]]
    """What a repetition needs: the options, the automatic choices, fingerprints of the prompts and the weights, and the
    versions of the libraries. It never holds an API key."""
    warnings: list[str]
    """The warnings of the run."""


class Sample(TypedDict):
    """What the intervals rest on."""

    prompts: int
    """How many prompts were measured."""
    documents: int
    """How many documents they came from."""
    resampled: str
    """`documents`, or `blocks` of consecutive prompts where there are too few documents."""
    units: int
    """How many of those there are."""
    enough: bool
    """Whether that is enough for intervals."""
    blank_out_prompts: NotRequired[int]
    """How many prompts the blank-out profile has."""


class Verdict(TypedDict):
    """The shape of a profile in words."""

    shape: str
    """`u-shaped`, `primacy`, `recency`, `middle`, `flat` or `undecided`."""
    sentences: list[str]
    """What the report says first."""
    weakest: dict[str, Any]
    """The `first` and `last` position of the tenth with the least influence, and its `ratio` to the average."""
    single_token_peaks: list[str]
    """`first` or `last`, if that one token makes most of the peak at its end."""


class Shape(TypedDict, total=False):
    """The figures of one profile. Those of a prediction have no intervals."""

    prefix_mass: Number
    """The share of the influence on the first tenth of the positions."""
    prefix_mass_interval: Interval
    middle_mass: Number
    """The share on the middle three fifths."""
    middle_mass_interval: Interval
    recency_mass: Number
    """The share on the last tenth."""
    recency_mass_interval: Interval
    left: Number
    """The mean influence of a position in the first fifth, where the mean of all positions is 1."""
    left_interval: Interval
    middle: Number
    """The same for the middle three fifths."""
    middle_interval: Interval
    right: Number
    """The same for the last fifth."""
    right_interval: Interval
    gap: Number
    """The lower of `left` and `right`, minus `middle`."""
    gap_interval: Interval
    contrast: Number
    """`gap` divided by the sum of those two."""
    contrast_interval: Interval
    index: Number
    """The lost-in-the-middle index, which is 1 minus `middle` divided by the lower end. It is positive only for a U."""
    index_interval: Interval
    reach: int | None
    """How many of the last tokens hold all but a millionth of the influence."""
    w1_to_uniform: float
    """The W1 distance to a flat profile."""


class Distance(TypedDict):
    """How far apart two profiles are."""

    w1: float
    """How far influence must be moved, on average, to turn one into the other, as a share of the context."""
    w1_interval: Interval
    spearman: Number
    """The rank correlation of the two over the positions."""
    spearman_interval: Interval
    noise: Number
    """The W1 that two equal profiles would exceed in only 5% of runs."""


class Usage(TypedDict):
    """What a run has asked, in all of its starts, by the server's count where it gives one."""

    requests: int
    """The number of requests, with those that were repeated or only checked the server."""
    prompt_tokens: int
    """The tokens of all their prompts, whether or not a cache held them."""
    reply_tokens: int
    """The tokens of all their replies."""
    cost: NotRequired[float]
    """What that costs at `price`."""


class Plan(TypedDict):
    """What a dry run would have sent."""

    requests: int
    """The number of requests."""
    prompt_tokens: int
    """The tokens of all their prompts."""
    most_new_tokens: int
    """The most tokens that all their replies can take, unless some need more room."""
    most_room: NotRequired[int]
    """The most tokens that one reply then gets."""
    estimated: bool
    """Whether the tokens were estimated for want of a tokenizer."""
    at_most: NotRequired[bool]
    """Whether these figures are upper bounds."""
    cost: NotRequired[float]
    """The most that those tokens cost at `price`."""
    token_budget: NotRequired[int]
    """The run stops before its prompts and replies together take more tokens than this."""
    max_cost: NotRequired[float]
    """The run stops before it costs more than this."""
    is_budget_default: NotRequired[bool]
    """Whether the budget is the default one, which does not cut the first look short."""
