"""The ablations' part of the report of `posbias profile`."""

from posbias.influence.profile.schema import ProfileSummary
from posbias.render.page import Block, Figure, Section, Series, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval
from posbias.schema import Fields
from posbias.theory.mixing import variant_name


def ablations_section(summary: ProfileSummary) -> Section:
    found, settings = summary["ablations"], summary["settings"]
    variants, content = found["variants"], found.get("content", {})
    rule = variant_name(settings["mixing_rule"], settings.get("drop_sink", False))
    rules = sorted(next(iter(variants.values())), key=lambda name: ("," in name, name))
    series = [Series(f"{kernel} kernel", by_rule[rule]["profile"]) for kernel, by_rule in variants.items()]
    if "profile" in content:
        series.append(Series("positional with content fit", content["profile"], style="dashed"))
    blocks: list[Block] = [
        Table(
            ["Mixing rule", *variants],
            [[name, *(with_interval(by_rule[name], "w1") for by_rule in variants.values())] for name in rules],
            "W1 of the adaptive rollout to the gradient profile, by mixing rule and kernel",
            in_terminal=True,
        ),
        Figure(
            "kernels",
            f"The adaptive rollout on each kernel. The rule is {rule}.",
            [profile_lines([profile_series(summary, "gradient"), *series])],
        ),
        *([_content_fit(content)] if content else []),
    ]
    if "ladder" not in found:
        missing = (
            "The error of corpus means and the test of monotonicity need every row of one square kernel a layer. "
            "They are left out where rows are sampled, or where layers share their keys and values."
        )
        return Section("Ablations", [*blocks, missing])
    return Section("Ablations", [*blocks, *_assumptions(found["ladder"], found["monotonicity"])])


def _content_fit(content: Fields) -> str:
    fit = (
        "Two numbers for each head, its score for the token itself and its score for all others, explain on average "
        f"{number(content['explained'], '.1%')} of the variance of its attention scores."
    )
    return (
        f"{fit} Their rollout has a W1 distance of {number(content['w1'])} to the gradient profile."
        if "w1" in content
        else fit
    )


def _assumptions(ladder: Fields, monotone: Fields) -> list[Block]:
    return [
        Table(
            ["Cross-layer", "Within-layer", "Combined"],
            [[number(ladder[name] * 1000, ".2f") for name in ("cross_layer", "within_layer", "combined")]],
            "Error of building the rollout from means over prompts, as W1 × 1,000",
            in_terminal=True,
        ),
        "The cross-layer error comes from averaging each layer over the prompts before the layers are multiplied. "
        "The within-layer error comes from also averaging λ and A separately. The combined error has both.",
        Table(
            ["Violation rate", "Mean", "Maximum"],
            [
                [
                    number(monotone["rate"], ".1%"),
                    number(monotone["mean"], ".2g"),
                    number(monotone["max"], ".2g"),
                ]
            ],
            "Monotonicity of the layers' mean kernels",
            in_terminal=True,
        ),
        "The theory's drift claims assume that no later row of a kernel puts more mass on a prefix than an "
        "earlier row does. A violation is an excess over 10⁻⁶.",
    ]
