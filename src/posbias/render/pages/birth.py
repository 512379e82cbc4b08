"""The report of `posbias birth`."""

from dataclasses import replace

from posbias.render import parts
from posbias.render.page import Block, Figure, Page, Section, Series, Summary, Table
from posbias.render.parts import label, number, profile_lines, profile_series, with_interval

_METHOD = (
    "The measurement is the norm of the gradient of the summed last logits at each input embedding, on one draw of "
    "fresh weights (Lost in the Middle at Birth, arXiv 2603.10123). The theory takes every layer to be "
    "(1 − α) I + α M, with M the uniform causal mean, and α is fitted by W1. Intervals resample the prompts, not the "
    "weights. The recency delta is the last position, the primacy tail the first 20%, and the dead zone the rest."
)
_PARTS = ["Primacy tail", "Dead zone", "Recency delta", "Peak / trough"]


def page(summary: Summary) -> Page:
    sections = [_at_birth(summary)]
    if others := [name for name in ("without_rope", "pretrained") if name in summary["profiles"]]:
        sections.append(_controls(summary, others))
    if summary["training"]:
        sections.append(_training(summary))
    data = summary["settings"]["data"]
    return Page(
        title=f"{summary['settings']['model']} at birth",
        subtitle=parts.sample_line(summary).replace(
            data, data if summary["settings"].get("text", True) else "random ids"
        ),
        verdict=[*summary["verdict"]["sentences"][:2], *_findings(summary)],
        sections=[*sections, parts.method_section(summary, _METHOD)],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "untrained"),
    )


def _findings(summary: Summary) -> list[str]:
    distances, found = summary["distances"]["untrained"], summary["parts"]

    def agreement(name: str) -> str:
        return f"W1 {number(distances[name]['w1'])}, Spearman {number(distances[name]['spearman'], '.2f')}"

    def depth(entry: Summary) -> str:
        return number(entry["peak_to_trough"], ",.0f")

    quality = "fits well" if summary["good_fit"] else "fits poorly (good is W1 up to 0.05 and Spearman from 0.95)"
    sentences = [f"The theory {quality}: α = {summary['alpha']:.3f}, {agreement('theory')}."]
    if "without_rope" in distances:
        sentences.append(f"With RoPE off against on: {agreement('without_rope')}.")
    if "pretrained" in distances:
        sentences.append(
            f"Peak-to-trough is {depth(found['untrained'])} at birth and {depth(found['pretrained'])} pretrained."
        )
    if summary["training"]:
        first, *_, last = summary["training"]
        sentences.append(
            f"Over {last['step']} steps of training, peak-to-trough goes from {depth(first)} to {depth(last)}."
        )
    return sentences


def _parts_row(found: Summary) -> list[str]:
    masses = [with_interval(found, name, ".1%") for name in ("primacy_tail", "dead_zone", "recency_delta")]
    return [*masses, with_interval(found, "peak_to_trough", ",.0f")]


def _at_birth(summary: Summary) -> Section:
    zone = summary["dead_zone"]
    series = [
        profile_series(summary, "untrained"),
        profile_series(summary, "theory", "exact theory"),
        replace(profile_series(summary, "continuous", "continuous limit"), style="dashed"),
    ]
    rows = [[label(name), *_parts_row(found)] for name, found in summary["parts"].items()]
    panels = [profile_lines(series)]
    blocks: list[Block] = [
        Figure("profile", f"The fitted theory beside the untrained profile{parts.with_bounds(panels)}.", panels),
        parts.distance_table(summary["distances"]["untrained"], "Distance to the untrained profile", in_terminal=True),
        Table(["Profile", *_PARTS], rows, "Where the mass lies", in_terminal=True),
        f"With pure attention, the density in the dead zone of {zone['layers']} layers would be of the order "
        f"1/(H − 1)! = 10^{zone['log10_pure_attention']:.1f}. With residuals at this α it stays above "
        f"H α (1 − α)^(H − 1) = {zone['residual_floor']:.3g}, where a flat profile has 1.",
        parts.NOT_ACCURACY,
    ]
    return Section("At step 0", blocks)


def _controls(summary: Summary, names: list[str]) -> Section:
    captions = {"without_rope": "The same weights with RoPE on and off.", "pretrained": "Fresh and trained weights."}
    blocks: list[Block] = [
        Figure(
            name, captions[name], [profile_lines([profile_series(summary, "untrained"), profile_series(summary, name)])]
        )
        for name in names
    ]
    if packed := summary["boundaries"]:
        lines = profile_lines((Series(name, p) for name, p in packed["profiles"].items()), marks=packed["starts"])
        blocks.append(Figure("boundaries", "One packed prompt. Vertical lines mark where documents begin.", [lines]))
    return Section("Comparisons", blocks)


def _training(summary: Summary) -> Section:
    shots = summary["training"]
    over_time = profile_lines((Series(f"step {shot['step']}", shot["profile"]) for shot in shots), ordered=True)
    rows = [[str(shot["step"]), number(shot["loss"], ".2f"), *_parts_row(shot)] for shot in shots]
    blocks: list[Block] = [
        Figure("training", "The profile during training.", [over_time]),
        Table(["Step", "Loss", *_PARTS], rows, "During training", in_terminal=True),
    ]
    if shots[0]["pathways"]:
        panels = [
            profile_lines(
                [
                    Series("whole", shot["profile"]),
                    *(Series(f"{name} pathway", p) for name, p in shot["pathways"].items()),
                ],
                title=f"step {shot['step']}",
            )
            for shot in shots
        ]
        caption = (
            "The value pathway holds attention probabilities constant; the score pathway is the rest of the gradient."
        )
        blocks.append(Figure("pathways", caption, panels, columns=2))
    return Section("The first steps of training", blocks)
