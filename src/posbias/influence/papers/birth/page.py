"""The report of `posbias birth`."""

from collections.abc import Sequence
from dataclasses import replace

from posbias.influence.papers.birth.schema import BirthSummary
from posbias.render import parts
from posbias.render.page import Block, Figure, Page, Section, Series, Table
from posbias.render.parts import label, number, profile_lines, profile_series, with_interval
from posbias.schema import Fields

_METHOD = (
    "The measurement is the norm of the gradient of the summed last logits at each input embedding, on one draw of "
    "fresh weights (Lost in the Middle at Birth, arXiv 2603.10123). The theory takes every layer to be "
    "(1 − α) I + α M, with M the uniform causal mean, and α is fitted by W1. Intervals resample the prompts, not the "
    "weights."
)
_WHERE = (
    "The recency delta is the last token's share of the influence. The primacy tail is that of the first fifth, and "
    "the dead zone is the rest. Peak / trough is the ratio of the strongest position to the weakest."
)
_PARTS = ["Primacy tail", "Dead zone", "Recency delta", "Peak / trough"]


def page(summary: BirthSummary) -> Page:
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


def _findings(summary: BirthSummary) -> list[str]:
    distances, found = summary["distances"]["untrained"], summary["parts"]

    def agreement(name: str) -> str:
        alike = distances[name]["spearman"]
        correlation = "" if alike is None else f" and a rank correlation of {number(alike, '.2f')}"
        return f"a W1 distance of {number(distances[name]['w1'])}{correlation}"

    def depth(entry: Fields) -> str:
        return number(entry["peak_to_trough"], ",.0f")

    sentences = [
        f"The theory of untrained attention fits {'well' if summary['good_fit'] else 'poorly'}, with "
        f"{agreement('theory')}. It fits best if attention gives {summary['alpha']:.1%} of each layer's output (α)."
    ]
    if not summary["good_fit"]:
        sentences.append("A good fit has a W1 of at most 0.05, and a rank correlation of at least 0.95.")
    if "without_rope" in distances:
        sentences.append(f"The profiles with and without rotary positions (RoPE) have {agreement('without_rope')}.")
    if "pretrained" in distances:
        sentences.append(
            f"The strongest position has {depth(found['untrained'])} times the influence of the weakest with fresh "
            f"weights, and {depth(found['pretrained'])} times with the trained ones."
        )
    if summary["training"]:
        first, *_, last = summary["training"]
        sentences.append(
            f"Over {last['step']} steps of training, the ratio of the strongest position to the weakest goes from "
            f"{depth(first)} to {depth(last)}."
        )
    return sentences


def _parts_row(found: Fields) -> list[str]:
    masses = [with_interval(found, name, ".1%") for name in ("primacy_tail", "dead_zone", "recency_delta")]
    return [*masses, with_interval(found, "peak_to_trough", ",.0f")]


def _at_birth(summary: BirthSummary) -> Section:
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
        Table(["Profile", *_PARTS], rows, _WHERE, in_terminal=True),
        f"With pure attention, the density in the dead zone of {zone['layers']} layers would be of the order "
        f"1/(H − 1)! = 10^{zone['log10_pure_attention']:.1f}. With residuals at this α it stays above "
        f"H α (1 − α)^(H − 1) = {zone['residual_floor']:.3g}, where a flat profile has 1.",
        parts.NOT_ACCURACY,
    ]
    return Section("At step 0", blocks)


def _controls(summary: BirthSummary, names: Sequence[str]) -> Section:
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


def _training(summary: BirthSummary) -> Section:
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
