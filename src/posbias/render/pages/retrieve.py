"""The report of `posbias retrieve`."""

import numpy as np

from posbias.render import parts
from posbias.render.page import Block, Figure, Heat, Lines, Page, Section, Series, Summary, Table, Verbatim
from posbias.render.parts import number, with_interval

_METHOD = (
    "The relevant item moves through the slots while all else stays, with the same trials at each slot, and decoding "
    "is greedy (Lost in the Middle, arXiv 2307.03172). Accuracy and its gap have "
    "Wilson 95% intervals; the rest resample trials. "
    "The p-value comes from shuffling each trial's scores among the slots. Depth runs from the first item to the last."
)
_HEADLINES = {
    "u-shaped": "U-shaped: the model finds the item better at both ends than in the middle.",
    "primacy": "Primacy: the model finds the item better at the start than at the end.",
    "recency": "Recency: the model finds the item better at the end than at the start.",
    "uneven": "Accuracy depends on position, without favouring one end or both.",
    "no difference": "These trials show no difference in accuracy between positions. More trials could.",
    "fails everywhere": "The model fails everywhere, so accuracy says nothing about position. Try fewer items.",
    "succeeds everywhere": "The model succeeds everywhere, so accuracy shows no bias at this size. Try more items.",
    "unscored": "Too many replies failed, were empty or were cut off to say anything about position.",
}
_DEPTH = "depth of the item (%)"


def plan_sentence(plan: Summary) -> str:
    tokens = f"an estimated {plan['prompt_tokens']:,}" if plan["estimated"] else f"{plan['prompt_tokens']:,}"
    return (
        f"{plan['requests']:,} requests, with {tokens} prompt tokens and at most {plan['most_new_tokens']:,} new ones."
    )


def page(summary: Summary) -> Page:
    settings = summary["settings"]
    title, method = f"Retrieval by position in {settings['model']}", parts.method_section(summary, _METHOD)
    if summary.get("dry_run"):
        return Page(title, "Dry run: nothing was sent", [plan_sentence(summary["plan"])], [method], summary["warnings"])
    sections = [_by_position(summary)]
    if "influence" in summary:
        sections.append(_influence(summary))
    if summary["failures"]:
        sections.append(Section("Examples of failures", [_failure(row) for row in summary["failures"]]))
    tokens = f"{summary['prompt_tokens']:,.0f} tokens{' (estimated)' * settings.get('tokens_estimated', False)}"
    subtitle = (
        f"Task {settings['task']}, {summary['trials']:,} trials at "
        f"{settings['positions']} positions, on average {tokens}"
    )
    return Page(title, subtitle, _verdict(summary), [*sections, method], summary["warnings"])


def _extremes(summary: Summary, name: str, form: str) -> str:
    values = np.array(summary[name], dtype=np.float64)
    best, worst = (
        f"{number(values[k], form)} at depth {summary['positions'][k]:.0%}" for k in (values.argmax(), values.argmin())
    )
    return f"from {best} to {worst}"


def _verdict(summary: Summary) -> list[str]:
    sentences = [_HEADLINES[summary["verdict"]["shape"]]]
    if summary["gap"]:
        gap = with_interval(summary, "gap", ".0%").replace("\n", " ")
        sentences.append(
            f"Accuracy goes {_extremes(summary, 'accuracy', '.0%')}: a gap of {gap}, with p = {summary['p_value']:.2g}."
        )
    if "log_probability" in summary:
        p = summary["log_probability_p_value"]
        finding = (
            f"depends on position, {_extremes(summary, 'log_probability', '.2f')}"
            if p <= 0.05
            else "shows no difference"
        )
        sentences.append(f"The log-probability of the right answer {finding} (p = {p:.2g}).")
    if "agreement" in summary:
        found = [
            with_interval(summary["agreement"], k, ".2f").replace("\n", " ") for k in ("accuracy", "log_probability")
        ]
        sentences.append(
            f"Across the slots, influence agrees with accuracy at Spearman {found[0]}, "
            f"and with the log-probability at {found[1]}."
        )
    return sentences


def _curve(summary: Summary, name: str, label: str, x: list[float] | None = None) -> Series:
    low, high = np.array(summary[f"{name}_interval"], dtype=np.float64).T
    return Series(label, summary[name], 100 * np.array(x or summary["positions"]), low, high, "points")


def _by_position(summary: Summary) -> Section:
    def cell(name: str, slot: int, form: str) -> str:
        return with_interval({key: summary[key][slot] for key in (name, f"{name}_interval")}, name, form)

    local, counts = "log_probability" in summary, summary["counts"]
    apart = [name for name in ("cut_off", "empty", "failed") if any(counts[name])]
    rows = [
        [
            f"{depth:.0%}",
            f"{summary['token_positions'][slot]:,.0f}",
            cell("accuracy", slot, ".0%"),
            *([cell("log_probability", slot, ".2f")] if local else []),
            *(str(counts[name][slot]) for name in apart),
        ]
        for slot, depth in enumerate(summary["positions"])
    ]
    header = [
        "Depth",
        "Token",
        "Accuracy",
        *["Log-probability"] * local,
        *(n.replace("_", " ").capitalize() for n in apart),
    ]
    accuracy = Lines([_curve(summary, "accuracy", "accuracy")], _DEPTH, "accuracy", y_range=(-0.03, 1.03))
    blocks: list[Block] = [
        Figure("accuracy", "Accuracy by position, with 95% intervals.", [accuracy]),
        Table(header, rows, "By position", in_terminal=True),
    ]
    if local:
        lines = Lines([_curve(summary, "log_probability", "log-probability")], _DEPTH, "log-probability")
        blocks.append(
            Figure("log_probability", "The log-probability of the right answer as the start of the reply.", [lines])
        )
    if len(by_length := summary["by_length"]) > 1:
        half = 50 / (len(summary["positions"]) - 1)
        ticks = [f"{entry['length']:,}" for entry in by_length]
        heat = Heat(
            [e["accuracy"] for e in by_length],
            _DEPTH,
            "tokens",
            "accuracy",
            "",
            (-half, 100 + half),
            ticks,
            value_range=(0, 1),
        )
        rows = [
            [tick, *(number(a, ".0%") for a in entry["accuracy"])] for tick, entry in zip(ticks, by_length, strict=True)
        ]
        blocks += [
            Figure("depth_by_length", "Accuracy by depth and length. The curves above pool the lengths.", [heat]),
            Table(
                ["Tokens", *(f"{depth:.0%}" for depth in summary["positions"])],
                rows,
                "Accuracy by length and depth",
                True,
            ),
        ]
    return Section("By position", blocks)


def _influence(summary: Summary) -> Section:
    profile, band = np.array(summary["profiles"]["gradient"], dtype=np.float64), summary["bands"].get("gradient")
    x, axis = 100 * (np.arange(len(profile)) + 0.5) / len(profile), "position in the final prompt (%)"
    low, high = (np.array(band[side], dtype=np.float64) * len(profile) if band else None for side in ("low", "high"))
    at_items = _curve(summary, "influence", "influence at the item's slots", summary["item_positions"])
    panels = [
        Lines(
            [Series("influence", profile * len(profile), x, low, high), at_items],
            axis,
            "density",
            log_y=True,
            level=1,
            x_range=(0, 100),
        ),
        Lines(
            [_curve(summary, "accuracy", "accuracy", summary["item_positions"])],
            axis,
            "accuracy",
            y_range=(-0.03, 1.03),
            x_range=(0, 100),
        ),
    ]
    caption = f"The gradient profile of the first {summary['influence_prompts']} of these prompts, above the accuracy."
    return Section("Influence beside accuracy", [Figure("influence", caption, panels), parts.NOT_ACCURACY])


def _failure(row: Summary) -> Verbatim:
    reply = row["error"] or row["reply"]
    caption = (
        f"Item {row['place'] + 1} of {row['items']}, {row['outcome'].replace('_', ' ')}: "
        f"expected {row['answers'][0][:60]!r}, got {reply[:80]!r}"
    )
    return Verbatim(caption, f"{row['prompt']}\n\n--- reply ---\n{reply[:6000]}")
