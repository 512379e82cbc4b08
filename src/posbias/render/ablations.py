"""The ablations' part of the report of `posbias profile`."""

from posbias.render.page import Block, Figure, Section, Series, Summary, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval


def ablations_section(summary: Summary) -> Section:
    found, rule = summary["ablations"], summary["settings"]["mixing_rule"]
    variants, ladder, monotone, content = (found[k] for k in ("variants", "ladder", "monotonicity", "content"))
    rules = list(next(iter(variants.values())))
    series = [Series(f"{kernel} kernel", by_rule[rule]["profile"]) for kernel, by_rule in variants.items()]
    fit = (
        "One constant and one diagonal score a head explain "
        f"{number(content['explained'], '.1%')} of the variance of its content scores, on average."
    )
    if "profile" in content:
        series.append(Series("positional with content fit", content["profile"], style="dashed"))
        fit += f" Their rollout is W1 {number(content['w1'])} from the gradient profile."
    blocks: list[Block] = [
        Table(
            ["Kernel", *rules],
            [[kernel, *(with_interval(by_rule[r], "w1") for r in rules)] for kernel, by_rule in variants.items()],
            "W1 of the adaptive rollout to the gradient profile, by kernel and mixing rule",
            in_terminal=True,
        ),
        Figure(
            "kernels",
            f"The adaptive rollout on each kernel, under the {rule} rule.",
            [profile_lines([profile_series(summary, "gradient"), *series])],
        ),
        fit,
        Table(
            ["Cross-layer", "Within-layer", "Combined"],
            [[number(ladder[name] * 1000, ".2f") for name in ("cross_layer", "within_layer", "combined")]],
            "Error of building the rollout from means over prompts, as W1 × 1,000",
            in_terminal=True,
        ),
        "Cross-layer compares the mean of the prompts' rollouts with the product of mean mixed kernels. "
        "Within-layer compares that product with the one from separate means of λ and A. Combined spans both.",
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
    return Section("Ablations", blocks)
