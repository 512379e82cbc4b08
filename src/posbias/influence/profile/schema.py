"""A result of `profile`. Its profiles are `gradient` and `blank_out`, which are measured, and the rollouts `adaptive`,
`token_energy`, `attention_only` and `fixed_residual`.

Rows:
    target: With `target_column`, the id of the answer's first token.
    target_tokens: How many tokens that answer has.
    explained: The id of the token whose probability is explained.
    probability: That token's probability.
    gradient: At each position, the norm of the gradient of that probability.
    blank_out: At each position, how far that token's logit moves when the position's embedding is set to zero.
    depth: `[layers, bins]`: the norms of the gradient at the input of each layer.
    adaptive: The rollout with each layer's measured mixing.
    token_energy: The rollout in which each position has its own mixing, and the sink is dropped.
    attention_only: The rollout with a mixing of 1.
    fixed_residual: The rollout with a mixing of ½.
    mixing: Each layer's mixing, which is the share of its output that comes through attention.
    moments: `[layers, 3]`: the sums over positions of ‖r‖², ‖a‖² and ⟨r, a⟩, for the stream r and the branch a.
    first_moments: The first position's part of those sums.
    windows: How many tokens each layer's attention can see, or 0 for all.
    end_sums: With `heads`, the sums of `gradient` over the first tenth, the last tenth and all positions.
    head_slopes: `[3, heads]`: the derivatives of those sums by a factor on each head, over all layers in order.
    KERNEL/RULE: With `ablations`, the rollout with that kernel and that mixing rule.
    content: With `ablations`, `[heads, 2, 3]`: the count, sum and sum of squares of each head's attention scores, below
        the diagonal and on it.
"""

from typing import Any, Literal, NotRequired, TypedDict

from posbias.schema import Base, Distance, Interval, Sample, Shape, Verdict


class RuleChoice(TypedDict):
    fits: str | None
    """The rollout that is nearer to the gradient profile, `adaptive` or `token_energy`, if either clearly is."""
    w1_gain: float
    """By how much W1 `token_energy` is the nearer one."""
    w1_gain_interval: Interval


class ProfileSummary(Base):
    kind: Literal["profile"]
    verdict: Verdict
    """The shape of the gradient profile."""
    sample: Sample
    """What the intervals rest on."""
    shape: dict[str, Shape]
    """The figures of each profile."""
    distances: dict[str, dict[str, Distance]]
    """From each measured profile to each other one."""
    mixing: list[float]
    """Each layer's mean mixing. It is empty if there is no rollout."""
    mixing_interval: NotRequired[list[Interval]]
    rule: NotRequired[RuleChoice]
    """Which mixing rule fits this model."""
    layers: NotRequired[dict[str, Any]]
    """Each layer's number of `heads` and its attention window in `windows`, and the ALiBi `slopes`."""
    depth: NotRequired[dict[str, Any]]
    """`influence` has the profile at the input of each layer, from so many `prompts`."""
    heads: NotRequired[dict[str, Any]]
    """The maps `prefix_mass` and `recency_mass`, each `[layer][head]`, and their `stability`. Their intervals hold for
    all heads at once. If no head clears them, `prompts_needed` says how many prompts could show one."""
    ablations: NotRequired[dict[str, Any]]
    """The `variants` by kernel and rule, the `ladder`, the `monotonicity` and the `content` fit."""
    examples: list[dict[str, Any]]
    """The first prompts, as `pieces` of text with their `weights`."""
    config: dict[str, Any]
    """The model's config, for `predict`."""
