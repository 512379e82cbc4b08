"""The report of `posbias adjoint`."""

import numpy as np

from posbias.influence.papers.adjoint.schema import AdjointSummary
from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Table
from posbias.render.parts import number, profile_lines, profile_series, with_interval
from posbias.schema import Fields

_METHOD = (
    "The adjoint is the gradient of the loss at each input embedding, and its energy is its squared norm, averaged "
    "over prompts. The loss is {last_token_weight:g} times the last token's plus the rest times the mean over all "
    "tokens. The density scales the energy to a mean of 1. The ideas are those of An Adjoint-Sensitivity Framework "
    "for Lost-in-the-Middle Phenomena (arXiv 2607.17696); the formulas are this project's own statement of them."
)
_DENSITY = (
    "The density is each position's influence, scaled to a mean of 1. The gap, the contrast and the index are positive "
    "if the middle is below both ends. The imbalance is 0 for a flat density."
)
_WAYS = {
    "residual": "the skip connections that lead straight to the output",
    "cone": "the later tokens that attend to it",
    "local": "its own queries and MLPs",
}
_EDGES = {"left": "start", "right": "end"}
_REGIONS = ("left", "middle", "right")


def page(summary: AdjointSummary) -> Page:
    verdict, sections = list(summary["verdict"]["sentences"]), [_density(summary)]
    if (channels := summary["channels"]) and (certificate := summary["certificate"]):
        verdict += [*(_maker(channels, side) for side in _EDGES), _certified(certificate)]
        sections += [_channels(channels), _certificate(certificate)]
    if "rate" in summary:
        verdict.append(_trend(summary))
        sections.append(_rate(summary["rate"]))
    if "observability" in summary:
        sections.append(_observability(summary["observability"]))
    return Page(
        title=f"Adjoint sensitivity of {summary['settings']['model']}",
        subtitle=parts.sample_line(summary),
        verdict=verdict,
        sections=[*sections, parts.method_section(summary, _METHOD.format(**summary["settings"]))],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "influence"),
    )


def _density(summary: AdjointSummary) -> Section:
    shape = summary["shape"]["influence"]
    names = {"left": "Mean density, first fifth", "middle": "Mean density, middle", "right": "Mean density, last fifth"}
    names.update(gap="Gap", contrast="Contrast", index="Lost-in-the-middle index")
    rows = [[title, with_interval(shape, name, ".3g")] for name, title in names.items()]
    rows += [
        ["Imbalance", with_interval(summary, "imbalance", ".3g")],
        ["Mean energy", with_interval(summary, "energy", ".3g")],
    ]
    panels = [profile_lines([profile_series(summary, "influence")])]
    figure = Figure("profile", f"The influence{parts.with_bounds(panels)}.", panels)
    return Section(
        "Influence density", [figure, Table(["Quantity", "Value"], rows, _DENSITY, True), parts.NOT_ACCURACY]
    )


def _maker(channels: Fields, side: str) -> str:
    edge = channels["edges"][side]
    excess = sum(edge["excess"].values())
    if excess <= 0:
        return f"The {_EDGES[side]} is not above the middle, so there is no peak to explain there."
    channel = edge["channel"]
    share = f"{edge['excess'][channel] / excess:.0%}" if edge["excess"][channel] < excess else "all"
    return (
        f"The peak at the {_EDGES[side]} comes from the {channel} channel, in which a token acts through "
        f"{_WAYS[channel]}. That channel gives {share} of what the {_EDGES[side]} has more than the middle."
    )


def _certified(certificate: Fields) -> str:
    proved = [name for side, name in _EDGES.items() if certificate[side]["certified"]]
    ends = {0: "neither end", 1: f"only the {''.join(proved)}", 2: "both ends"}[len(proved)]
    return (
        f"A U-shape is {'' if certificate['u_shape'] else 'not '}certified: the sizes of the channels alone show "
        f"{ends} to be above the middle."
    )


def _channels(channels: Fields) -> Section:
    def terms(values: Fields, crossed: bool) -> list[Series]:
        return [Series(name.replace("_", " × "), v) for name, v in values.items() if ("_" in name) == crossed]

    by_position = channels["by_position"]
    total = np.sum(list(by_position.values()), axis=0)
    shares = {name: np.divide(v, total, out=np.zeros_like(total), where=total > 0) for name, v in by_position.items()}
    rows = [
        [name.replace("_", " × "), *(number(means[r], ".3g") for r in _REGIONS)]
        for name, means in channels["by_region"].items()
    ]
    by_layer = [
        Lines(
            [Series(n.replace("_", " × "), means[region], style="points") for n, means in channels["by_layer"].items()],
            "layer",
            "energy",
            region,
        )
        for region in _REGIONS
    ]
    blocks: list[Block] = [
        Figure(
            "channels",
            "Each channel's own energy, in units of the mean energy.",
            [Lines(terms(by_position, False), "token position", "density", log_y=True, level=1)],
        ),
        Figure(
            "cross_terms",
            "The cross terms, as a share of each position's energy.",
            [Lines(terms(shares, True), "token position", "share", level=0)],
        ),
        Table(["Term", "First fifth", "Middle", "Last fifth"], rows, "The six terms that add up to the density", True),
        Figure(
            "layers",
            "The terms in the stream entering each layer, by region. They build up from the last layer to the first.",
            by_layer,
            columns=2,
        ),
    ]
    return Section("Channels", blocks)


def _certificate(certificate: Fields) -> Section:
    rows = [
        [
            name,
            number(certificate["bounds"][side][0]),
            number(certificate["bounds"]["middle"][1]),
            with_interval(certificate[side], "margin", "+.3f"),
            "certified" if certificate[side]["certified"] else "not certified",
        ]
        for side, name in _EDGES.items()
    ]
    table = Table(
        ["End", "That end is at least", "The middle is at most", "Margin", "Verdict"],
        rows,
        "The certificate compares bounds on the square root of each region's mean density",
        True,
    )
    note = (
        "The bounds hold however the local channel is aligned with the others. They are sufficient, not necessary: "
        "an end that is not certified may still be raised. The verdict is for these prompts. The bracket shows how "
        "the margin would vary with others."
    )
    return Section("Certificate", [table, note])


def _trend(summary: AdjointSummary) -> str:
    rate = summary["rate"]
    change = f"the lost-in-the-middle index moves by {number(rate['index'], '+.3g')} times the learning rate"
    if not (summary["sample"]["enough"] and parts.excludes_zero(rate, "index")):
        return f"It is not clear whether training deepens the dip in the middle: {change}, which may be sampling noise."
    return (
        f"A step of gradient descent would {'deepen' if rate['index'] > 0 else 'fill'} the dip in the middle: {change}."
    )


def _rate(rate: Fields) -> Section:
    low, high = np.array(rate["density_interval"], dtype=np.float64).T
    lines = Lines([Series("rate", rate["density"], low=low, high=high)], "token position", "change of density", level=0)
    caption = (
        "The density's change for each unit of learning rate, under plain gradient descent on all weights"
        f"{parts.with_bounds([lines], 'bands that resample the prompts with the direction of descent held fixed')}."
    )
    return Section("Under training", [Figure("rate", caption, [lines])])


def _observability(found: Fields) -> Section:
    traces, error = np.array(found["traces"]), 1.96 * np.array(found["probe_error"])
    lines = Lines(
        [Series("trace", traces, low=traces - error, high=traces + error)],
        "token position",
        "Gramian trace",
        log_y=True,
    )
    rows = [
        ["Imbalance", with_interval(found, "imbalance", ".3g")],
        ["Typical probe error", number(found["relative_probe_error"], ".1%")],
    ]
    caption = (
        f"How much of the output each position can move{parts.with_bounds([lines], 'bands for the probes alone')}."
    )
    return Section(
        "Observability",
        [Figure("observability", caption, [lines]), Table(["Quantity", "Value"], rows, "Observability", True)],
    )
