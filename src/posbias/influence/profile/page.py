"""The report of `posbias profile`."""

from collections.abc import Iterator

import numpy as np

from posbias.influence.profile import page_inside as inside
from posbias.influence.profile.authors_yaml import rollout_files
from posbias.influence.profile.page_ablations import ablations_section
from posbias.influence.profile.schema import ProfileSummary
from posbias.influence.profile.summary import ROLLOUTS
from posbias.render import parts
from posbias.render.page import Block, Figure, Lines, Page, Section, Series, Shaded
from posbias.render.parts import label, number, profile_lines, profile_series
from posbias.schema import Fields
from posbias.theory.mixing import TOKEN_ENERGY

_METHOD = (
    "The gradient profile is the norm of the gradient of the explained token's probability at each input "
    "embedding, averaged over prompts and scaled to sum to 1. Bands and brackets are 95% bootstrap intervals "
    "over {units}. The regions are the first 20%, the middle 60% and the last 20% of the positions. The index is 1 "
    "minus the middle's mean influence divided by that of the lower end."
)
_ROLLOUT = (
    "A rollout multiplies the layers' matrices (1 − λ) I + λ A. The kernel A says how much each token reads from each "
    "other one, and here it is the {kernel} kernel. The mixing λ is the share of a layer's output that comes through "
    "it. The adaptive rollout measures λ by the {mixing_rule} rule (A Structural Theory of Position Bias in "
    "Transformers, arXiv 2602.16837). The rollout called attention only sets λ to 1, and fixed residual sets it to ½."
)


def page(summary: ProfileSummary) -> Page:
    settings, explained = summary["settings"], bool(summary["mixing"])
    method = [_METHOD.format(units=summary["sample"]["resampled"])]
    sections = [_measured(summary)]
    if explained:
        sections.append(_explanation(summary))
        method.append(_rollout_method(summary))
    if "depth" in summary:
        sections.append(inside.depth_section(summary))
    if "heads" in summary:
        sections.append(inside.heads_section(summary))
    if "ablations" in summary:
        sections.append(ablations_section(summary))
    if summary.get("examples"):
        sections.append(Section("Prompts, shaded by influence", [*map(_shaded, summary["examples"])]))
    return Page(
        title=f"Position bias of {settings['model']}",
        subtitle=parts.sample_line(summary),
        verdict=[*summary["verdict"]["sentences"], *_further_sentences(summary)],
        sections=[*sections, parts.method_section(summary, *method)],
        warnings=summary["warnings"],
        sketch=profile_series(summary, "gradient"),
        files=rollout_files(summary),
    )


def _further_sentences(summary: ProfileSummary) -> Iterator[str]:
    if summary["mixing"]:
        yield _agreement(summary)
        if "rule" in summary and not _has_one_rule(summary["settings"]):
            yield _better_rule(summary)
        if reason := summary["settings"].get("kernel_reason"):
            yield f"It uses the jacobian kernel, which suits any kind of layer. No other applies, because {reason}."
    if "heads" in summary:
        yield inside.heads_sentence(summary)


def _rollout_method(summary: ProfileSummary) -> str:
    settings = summary["settings"]
    rows = settings.get("rollout_rows", "all")
    further = {
        "The token-energy rollout is posbias's own. Each position has its own λ, and attention to the first token "
        "is nearly all dropped.": "rule" in summary,
        "The jacobian kernel is posbias's own: it weighs each position by the gradient that a layer's token-mixing "
        "branch sends back to it.": settings["kernel"] == "jacobian",
        "The token-energy rule is posbias's own, and gives each position its own λ. The figure shows their "
        "mean.": settings["mixing_rule"] == "token-energy",
        "The first token's column of each kernel is multiplied by 0.001.": settings.get("drop_sink"),
        f"In each layer about {rows} rows of the kernel are sampled, which adds noise but no bias.": rows != "all",
    }
    return " ".join([_ROLLOUT.format(**settings), *(sentence for sentence, holds in further.items() if holds)])


def _agreement(summary: ProfileSummary) -> str:
    found = summary["distances"]["gradient"]["adaptive"]
    sentence = (
        "The adaptive rollout predicts this profile by following the model's attention through its layers. On average "
        f"it misplaces influence by {found['w1']:.1%} of the context (a W1 distance of {number(found['w1'])})."
    )
    if found["noise"] is None:
        return sentence
    relation = "more than" if found["w1"] > found["noise"] else "within"
    return f"{sentence} That is {relation} the sampling noise of {number(found['noise'])}."


def _has_one_rule(settings: Fields) -> bool:
    return bool(settings["mixing_rule"] == TOKEN_ENERGY and settings["drop_sink"])


def _better_rule(summary: ProfileSummary) -> str:
    distance = number(summary["distances"]["gradient"]["token_energy"]["w1"])
    ours = f"The token-energy rollout, which gives each position its own mixing, has a W1 distance of {distance}"
    return {
        "token_energy": f"{ours}, so it fits this model better.",
        "adaptive": f"{ours}, so the adaptive rollout fits this model better.",
        None: f"{ours}. These prompts do not show which of the two fits this model better.",
    }[summary["rule"]["fits"]]


def _measured(summary: ProfileSummary) -> Section:
    settings, weakest = summary["settings"], summary["verdict"]["weakest"]
    rollout = (summary["rule"]["fits"] if "rule" in summary else None) or "adaptive"
    names = [name for name in ("gradient", rollout, "blank_out") if name in summary["profiles"]]
    marked = summary["verdict"]["shape"] not in ("flat", "undecided") and not settings["whole_prompts"]
    lines = profile_lines(
        (profile_series(summary, name) for name in names),
        relative=settings["whole_prompts"],
        shaded=(weakest["first"] - 0.5, weakest["last"] + 0.5) if marked else None,
    )
    caption = f"Influence by position{parts.with_bounds([lines])}. The dotted line is a flat profile"
    figure = Figure("profile", caption + ("; the grey strip is the weakest range." if marked else "."), [lines])
    return Section(
        "Influence by position",
        [figure, parts.NOT_ACCURACY, parts.shape_table(summary["shape"], in_terminal=True)],
    )


def _explanation(summary: ProfileSummary) -> Section:
    names = [name for name in ("gradient", *ROLLOUTS) if name in summary["profiles"]]
    lines = profile_lines((profile_series(summary, n) for n in names), relative=summary["settings"]["whole_prompts"])
    low, high = np.array(summary["mixing_interval"], dtype=np.float64).T
    mixing = Series("mixing", summary["mixing"], low=low, high=high, style="points")
    by_layer = [Lines([mixing], "layer, from 1", "mixing coefficient λ", y_range=(0, 1))]
    blocks: list[Block] = [
        Figure(
            "rollouts",
            "The rollouts beside the measurement. Values below the axis are cut off.",
            [lines],
        ),
        *(
            parts.distance_table(distances, f"Distance to the {label(name)} profile", in_terminal=True)
            for name, distances in summary["distances"].items()
        ),
        Figure(
            "mixing",
            f"The share of each layer's output that comes from mixing tokens{parts.with_bounds(by_layer, 'intervals')}."
            " Larger values move influence to the start; the rest stays in place on the residual stream.",
            by_layer,
        ),
    ]
    return Section("What the architecture explains", blocks)


def _shaded(example: Fields) -> Shaded:
    weights = np.array(example["weights"], dtype=np.float64)
    shades = np.sqrt(weights / weights.max()) if weights.any() else weights
    caption = (
        f"The influence on the next token {example['explained']!r}, whose probability is {example['probability']:.2g}"
    )
    return Shaded(caption, list(zip(example["pieces"], shades.tolist(), strict=True)))
