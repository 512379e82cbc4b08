"""The report of `posbias predict`."""

from collections import Counter
from itertools import starmap

from posbias.render import parts
from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Series, Summary, Table
from posbias.render.parts import label, number, profile_lines, profile_series

_METHOD = (
    "The profile is the last row of the product of the layers' matrices (1 − λ) I + λ A, where the kernel A depends "
    "on position alone (A Structural Theory of Position Bias in Transformers, arXiv 2602.16837). It is the prior of "
    "the architecture: trained attention depends on content, and `posbias profile` measures that."
)
_LIMITS = {
    "collapse": "At infinite depth this schedule collapses: the mixing has no finite sum, so all influence ends on "
    "the first token, though that can take very many layers.",
    "floor": "At infinite depth this schedule does not collapse: the mixing has a finite sum, and the last token "
    "keeps at least {floor:.3g} of the influence.",
    "undetermined": "A finite list of mixing values does not decide what happens at infinite depth.",
    "not applicable": "The theorem on infinite depth does not apply: it needs a causal mask, under which every token "
    "sees the one before it in every layer.",
}


def page(summary: Summary) -> Page:
    settings, design = summary["settings"], summary["design"]
    limit = _LIMITS[summary["infinite_depth"]["outcome"]].format(**summary["infinite_depth"])
    verdict = [*summary["verdict"]["sentences"], limit]
    sections = [_prediction(summary)]
    if summary["mixing_assumed"]:
        verdict.insert(1, _assumption(summary))
        sections.append(_sensitivity(summary))
    if summary.get("half_life_assumed"):
        verdict.insert(1, _assumed_half_life(summary))
        sections.append(_half_lives(summary))
    if design["rope_strength"] == 0:
        verdict.append(
            "RoPE has no effect here, as at initialisation. --rope-strength models aligned queries and keys."
        )
    if "flatten" in summary:
        verdict += _flattening_sentences(summary["flatten"])
        sections.append(_flattening(summary))
    traits = [
        f"{design['layers']:,} layers",
        f"{design['heads']} head{'s' * (design['heads'] > 1)}",
        f"{settings['length']:,} tokens",
        _layers(design),
        *["ALiBi"] * design["alibi"],
        *["RoPE"] * (design["rope_strength"] is not None),
    ]
    return Page(
        title=f"Predicted position bias of {settings.get('model') or settings['config'] or 'a design'}",
        subtitle=", ".join(traits),
        verdict=verdict,
        sections=[*sections, parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "predicted"),
    )


def _layers(design: Summary) -> str:
    counts = Counter(
        design.get("layer_types") or [f"window:{size}" if size else "causal" for size in design["windows"]]
    )
    if list(counts) == ["causal"]:
        return "causal mask" if design["causal"] else "full mask"
    return " and ".join(f"{count} × {kind}" for kind, count in counts.items())


def _curve(name: str, curve: Summary) -> Series:
    return Series(name, curve["values"], curve["positions"])


def _prediction(summary: Summary) -> Section:
    length, depth = summary["settings"]["length"], summary["by_depth"]
    forces = [_curve(label(name), curve) for name, curve in summary["forces"].items()]
    every_layer = len(depth["depths"]) == depth["depths"][-1]
    ticks = [str(t) * (place % (len(depth["depths"]) // 12 + 1) == 0) for place, t in enumerate(depth["depths"])]
    heat = Heat(
        depth["peaks"],
        "token position",
        "layers",
        "share of influence",
        x_range=(0.5, length + 0.5),
        y_ticks=None if every_layer else ticks,
        log=True,
    )
    blocks: list[Block] = [
        Figure(
            "profile",
            "The predicted profile. The dotted line is a flat one.",
            [profile_lines([profile_series(summary, "predicted")])],
        ),
        parts.NOT_ACCURACY,
        Figure(
            "forces",
            "Each force added to those before it. The last is the prediction.",
            [profile_lines(forces[::-1], length=length)],
        ),
        parts.shape_table(summary["forces"], in_terminal=True),
        Figure(
            "depth", "The profile of the model cut off at each depth. A cell shows the peak of its positions.", [heat]
        ),
    ]
    return Section("Prediction and its forces", blocks)


def _assumption(summary: Summary) -> str:
    low, *_, high = summary["sensitivity"]
    return (
        f"The mixing is assumed to be {summary['mixing'][0]:g}, not measured. From {low['mixing']:g} to "
        f"{high['mixing']:g}, the recency mass goes from {low['recency_mass']:.0%} to {high['recency_mass']:.0%}: "
        "pass --mixing or --mixing-from."
    )


def _assumed_half_life(summary: Summary) -> str:
    low, *_, high = curves = summary["half_life_sensitivity"]
    least, most = (extreme(curve["middle_mass"] for curve in curves) for extreme in (min, max))
    return (
        f"Each recurrent layer is assumed to halve a token's weight every {summary['half_life']:,} tokens. A config "
        f"cannot tell that, since it is learnt. With half-lives from {low['half_life']:,} to {high['half_life']:,} "
        f"tokens, the middle's share of the influence lies between {least:.1%} and {most:.1%}. "
        "Pass --half-life to set it."
    )


def _half_lives(summary: Summary) -> Section:
    curves = {f"{curve['half_life']:,} tokens": curve for curve in summary["half_life_sensitivity"]}
    lines = profile_lines(starmap(_curve, curves.items()), length=summary["settings"]["length"], ordered=True)
    blocks: list[Block] = [
        parts.reach_table(curves, "Half-life", in_terminal=True),
        Figure("half_life", "The profile under other half-lives of the recurrent layers.", [lines]),
    ]
    return Section("How much the assumed half-life matters", blocks)


def _sensitivity(summary: Summary) -> Section:
    assumed = {**list(summary["forces"].values())[-1], "mixing": summary["mixing"][0]}
    curves = sorted([assumed, *summary["sensitivity"]], key=lambda curve: curve["mixing"])
    rows = [
        [
            f"{c['mixing']:g}",
            c["verdict"],
            number(c["prefix_mass"], ".1%"),
            number(c["recency_mass"], ".1%"),
            number(c["w1"]),
        ]
        for c in curves
    ]
    lines = profile_lines(
        (_curve(f"λ = {c['mixing']:g}", c) for c in curves), length=summary["settings"]["length"], ordered=True
    )
    table = Table(
        ["Mixing", "Shape", "Prefix mass", "Recency mass", "W1"],
        rows,
        "Under other mixings, with W1 to the prediction",
        True,
    )
    return Section(
        "How much the assumed mixing matters",
        [table, Figure("sensitivity", "The profile under other mixings.", [lines])],
    )


def _flattening_sentences(found: Summary) -> list[str]:
    sentences = [
        f"Flattening takes the W1 to uniform from {number(found['w1_before'])} to {number(found['w1_after'])}."
    ]
    if found["multipliers"]:
        scales = ",".join(f"{scale:.3g}" for scale in found["multipliers"])
        sentences.append(
            f"To see what that does to the real model, run `posbias intervene` with --layer-scales {scales}"
        )
    return sentences


def _flattening(summary: Summary) -> Section:
    found = summary["flatten"]
    columns = {"Mixing before": summary["mixing"], "Mixing after": found["mixing"]}
    if found["multipliers"]:
        columns["Branch multiplier"] = found["multipliers"]
    rows = [[str(t), *map(number, values)] for t, values in enumerate(zip(*columns.values(), strict=True), 1)]
    profiles = [profile_series(summary, "predicted", "before"), profile_series(summary, "flattened", "after")]
    schedules = [Series("before", summary["mixing"], style="points"), Series("after", found["mixing"], style="points")]
    blocks: list[Block] = [
        Figure("flattened", "The profile before and after flattening.", [profile_lines(profiles)]),
        Figure("schedule", "The mixing before and after.", [Lines(schedules, "layer", "mixing coefficient λ")]),
        Table(["Layer", *columns], rows, "The flattest schedule found", in_terminal=True),
    ]
    if found["slopes"]:
        slopes = [[str(h), f"{slope:.4g}"] for h, slope in enumerate(found["slopes"], 1)]
        blocks.append(Table(["Head", "Slope"], slopes, "The slopes found", in_terminal=True))
    if found["multipliers"]:
        blocks.append(
            "A multiplier gives its layer's mixing if the other layers' streams stay as measured. Large changes break "
            "that, and can ruin a trained model: check the KL that `posbias intervene` reports."
        )
    return Section("Flattening", blocks)
