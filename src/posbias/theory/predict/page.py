"""The report of `posbias predict`."""

from collections import Counter
from itertools import starmap

from posbias.errors import counted
from posbias.render import parts
from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Series, Table
from posbias.render.parts import label, number, profile_lines, profile_series
from posbias.schema import Fields
from posbias.theory.predict.schema import PredictSummary

_METHOD = (
    "The profile is the last row of the product of the layers' matrices (1 − λ) I + λ A, where the kernel A depends "
    "on position alone (A Structural Theory of Position Bias in Transformers, arXiv 2602.16837). It shows what the "
    "architecture does by itself. Trained attention depends on content, and `posbias profile` measures that."
)
_LIMITS = {
    "collapse": "If ever more layers were added with this mixing, all influence would end up on the first token. That "
    "can take very many layers.",
    "floor": "However many layers were added, the last token would keep a share of at least {floor:.3g} of the "
    "influence, because the mixing falls fast enough with depth.",
    "undetermined": "A list of mixing values does not say what would happen if ever more layers were added.",
    "not applicable": "The theory does not say what ever more layers would do here. For that it needs a causal mask, "
    "under which every token sees the one before it in every layer.",
}


def page(summary: PredictSummary) -> Page:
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
            "Rotary positions (RoPE) have no effect on an untrained model, and so none here. Pass --rope-strength to "
            "see their effect once queries and keys are aligned."
        )
    if "forecast" in summary["profiles"]:
        verdict = [
            _forecast_sentence(summary),
            "What follows is not that forecast, but what the architecture would do by itself.",
            *verdict,
        ]
        sections.insert(0, _forecast(summary))
    elif "forecast" in summary:
        verdict.append(f"The measured profile is not forecast, since {summary['forecast']['why_not']}.")
    if "flatten" in summary:
        verdict += _flattening_sentences(summary["flatten"])
        sections.append(_flattening(summary))
    traits = [
        f"{design['layers']:,} layers",
        counted(design["heads"], "head"),
        f"{settings['length']:,} tokens",
        _layers(design),
        *["ALiBi"] * design["alibi"],
        *([] if design["rope_strength"] is None else ["RoPE"]),
    ]
    return Page(
        title=f"Predicted position bias of {settings.get('model') or settings['config'] or 'a design'}",
        subtitle=", ".join(traits),
        verdict=verdict,
        sections=[*sections, parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "forecast" if "forecast" in summary["profiles"] else "predicted"),
    )


def _layers(design: Fields) -> str:
    counts = Counter(
        design.get("layer_types") or [f"window:{size}" if size else "causal" for size in design["windows"]]
    )
    if list(counts) == ["causal"]:
        return "causal mask" if design["causal"] else "full mask"
    return " and ".join(f"{count} × {kind}" for kind, count in counts.items())


def _curve(name: str, curve: Fields) -> Series:
    return Series(name, curve["values"], curve["positions"])


def _prediction(summary: PredictSummary) -> Section:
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
            "The profile as the parts of the design are added one by one. With all of them, it is the prediction.",
            [profile_lines(forces[::-1], length=length)],
        ),
        parts.shape_table(summary["forces"], in_terminal=True),
        Figure(
            "depth", "The profile of the model cut off at each depth. A cell shows the peak of its positions.", [heat]
        ),
    ]
    return Section("The prediction, and what shapes it", blocks)


def _forecast_sentence(summary: PredictSummary) -> str:
    shape = summary["shape"]["forecast"]
    return (
        f"From its profile at {summary['forecast']['from_length']:,} tokens, the model is forecast to put "
        f"{shape['prefix_mass']:.0%} of the influence on the first tenth of {summary['settings']['length']:,} tokens, "
        f"{shape['middle_mass']:.0%} on the middle three fifths, and {shape['recency_mass']:.0%} on the last tenth."
    )


def _forecast(summary: PredictSummary) -> Section:
    names = ("forecast", "stretched")
    caption = "The forecast of the measured profile, beside the short profile stretched to the same length."
    blocks: list[Block] = [
        Figure("forecast", caption, [profile_lines(profile_series(summary, name) for name in names)]),
        parts.shape_table({name: summary["shape"][name] for name in names}, in_terminal=True),
        "The forecast fits the short profile with a part that falls with distance, an even part and the first token, "
        "and carries each to the new length. It was checked at eight times the measured length.",
    ]
    return Section("The forecast of the measured profile", blocks)


def _assumption(summary: PredictSummary) -> str:
    low, *_, high = summary["sensitivity"]
    return (
        "The mixing, which is the share of a layer's output that comes through attention, is assumed to be "
        f"{summary['mixing'][0]:g}. As it goes from {low['mixing']:g} to {high['mixing']:g}, the influence on the last "
        f"tenth goes from {low['recency_mass']:.0%} to {high['recency_mass']:.0%}. Pass --mixing or --mixing-from to "
        "set it."
    )


def _assumed_half_life(summary: PredictSummary) -> str:
    low, *_, high = curves = summary["half_life_sensitivity"]
    least, most = (extreme(curve["middle_mass"] for curve in curves) for extreme in (min, max))
    return (
        f"Each recurrent layer is assumed to halve a token's weight every {summary['half_life']:,} tokens. A config "
        f"cannot tell that, since it is learnt. With half-lives from {low['half_life']:,} to {high['half_life']:,} "
        f"tokens, the middle's share of the influence lies between {least:.1%} and {most:.1%}. "
        "Pass --half-life to set it."
    )


def _half_lives(summary: PredictSummary) -> Section:
    curves = {f"{curve['half_life']:,} tokens": curve for curve in summary["half_life_sensitivity"]}
    lines = profile_lines(starmap(_curve, curves.items()), length=summary["settings"]["length"], ordered=True)
    blocks: list[Block] = [
        parts.reach_table(curves, "Half-life", in_terminal=True),
        Figure("half_life", "The profile under other half-lives of the recurrent layers.", [lines]),
    ]
    return Section("How much the assumed half-life matters", blocks)


def _sensitivity(summary: PredictSummary) -> Section:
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
        "The profile under other mixings, with its W1 distance to the prediction",
        True,
    )
    return Section(
        "How much the assumed mixing matters",
        [table, Figure("sensitivity", "The profile under other mixings.", [lines])],
    )


def _flattening_sentences(found: Fields) -> list[str]:
    sentences = [
        f"The flattest mixing that was found takes the W1 distance to a flat profile from {number(found['w1_before'])} "
        f"to {number(found['w1_after'])}."
    ]
    if found["multipliers"]:
        scales = ",".join(f"{scale:.3g}" for scale in found["multipliers"])
        sentences.append(
            f"To see what that does to the real model, run `posbias intervene` with --layer-scales {scales}"
        )
    return sentences


def _flattening(summary: PredictSummary) -> Section:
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
