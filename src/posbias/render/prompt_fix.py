"""The report of a `posbias fix` that changes the prompt."""

from posbias.render import parts, slots
from posbias.render.page import Block, Figure, Lines, Page, Section, Table, Verbatim
from posbias.render.parts import in_points, inline, points, with_interval
from posbias.render.tables import as_csv
from posbias.schema.fix import FixSummary
from posbias.schema.parts import Fields

_METHOD = (
    "The curve and the letters' prior are measured on one set of trials, and a change is chosen on a second. The "
    "figures before and after come from a third, which was used for nothing else. A change is chosen only if its "
    "paired interval shows a gain, at a level that allows for the number of candidates. A reply without an answer "
    "counts as wrong. Brackets are 95% intervals. Cost is the prompt tokens for one question, as a multiple of those "
    "without a change."
)
_SIMULATED = "The ranking was simulated, so a real retriever's may give another result."


def page(summary: FixSummary) -> Page:
    settings = summary["settings"]
    subtitle = (
        f"Proved on the task {settings['task']}: {summary['trials']:,} trials. {summary['requests']:,} requests in all"
    )
    rows = [
        [name, found.get("overall"), *(_gain(found) if "change" in found else [None] * 4), found["ruled_out"]]
        for name, found in summary["candidates"].items()
    ]
    return Page(
        f"Fixing the prompt of {settings['model']}",
        subtitle,
        _verdict(summary),
        [_proof(summary), _candidates(summary), parts.method_section(summary, _METHOD)],
        summary["warnings"],
        files={"candidates.csv": as_csv(["candidate", "accuracy", "gain", "low", "high", "cost", "ruled_out"], rows)},
    )


def _gain(found: Fields) -> list[float]:
    return [found["change"]["overall"], *found["change"]["overall_interval"], found["cost"]["ratio"]]


def _verdict(summary: FixSummary) -> list[str]:
    chosen, before, after, cost = summary["chosen"], summary["before"], summary["after"], summary["cost"]
    caveat = [_SIMULATED] if summary.get("simulated") else []
    if chosen == "none":
        return [
            "No change: no change to the prompt was shown to help.",
            f"Accuracy on the test trials is {inline(before, 'overall', '.0%')}.",
            "The table gives each candidate's gain. More --trials can show a smaller one.",
            *caveat,
        ]
    sentences = [
        slots.finding(summary),
        f"It {summary['candidates'][chosen]['does']}.",
        f"Accuracy goes from {before['overall']:.0%} to {after['overall']:.0%}, a change of "
        f"{points(summary['change'], 'overall')}.",
    ]
    if None not in (before.get("changed"), after.get("changed")):
        sentences.append(
            f"The share of answers that change with the order goes from {before['changed']:.0%} to "
            f"{after['changed']:.0%}."
        )
    return [
        *sentences,
        f"A question then takes {cost['ratio']:.2f} times the prompt tokens.",
        *caveat,
        f"It is saved in corrections/{chosen}.",
    ]


def _proof(summary: FixSummary) -> Section:
    sides = slots.sides(summary)
    series = [slots.curve(found, "accuracy", side) for side, found in sides.items()]
    if "labels" in summary:
        lines, names = (
            slots.by_letter(summary, series, "accuracy"),
            [f"Right at {label}" for label in summary["labels"]],
        )
    else:
        axis, ticks = f"rank of the relevant {summary['noun']} before any change", [r["rank"] for r in summary["ranks"]]
        lines = Lines(series, axis, "accuracy", y_range=slots.SHARES, x_ticks=ticks)
        names = [f"Ranked {entry['rank']} ({entry['trials']:,} trials)" for entry in summary["ranks"]]
    rows = [
        [name, *(with_interval(slots.at_slot(sides[side], "accuracy", slot), "accuracy", ".0%") for side in sides)]
        for slot, name in enumerate(names)
    ]
    rows.append(["All", *(with_interval(sides[side], "overall", ".0%") for side in sides)])
    blocks: list[Block] = [
        Figure("accuracy", f"Accuracy on the test trials{parts.with_bounds([lines], 'intervals')}.", [lines]),
        Table(["", *map(str.capitalize, sides)], rows, "Accuracy on the test trials", in_terminal=True),
    ]
    return Section("Before and after", blocks + [Verbatim("How to apply it", _usage(summary))] * (len(sides) > 1))


def _usage(summary: FixSummary) -> str:
    more = ", question=question, model=model, tokenizer=tokenizer" * (summary["chosen"] == "attention")
    use = (
        "index = correction.choose(options, ask)  # ask(options) shows them to the model in that order"
        if "labels" in summary
        else f'context = correction.lead(question) + "\\n".join(correction.arrange(documents{more}))'
    )
    return f'correction = posbias.corrections.load("FOLDER/corrections/{summary["chosen"]}")\n{use}'


def _candidates(summary: FixSummary) -> Section:
    candidates = summary["candidates"]
    asked = {name: found for name, found in candidates.items() if "change" in found}
    with_changes = "labels" in summary
    rows = [
        [
            name + " (chosen)" * (name == summary["chosen"]),
            f"{found['overall']:.0%}",
            "" if name == "none" else in_points(found["change"], "overall"),
            *([parts.number(found["changed"], ".0%")] if with_changes else []),
            f"{found['cost']['ratio']:.2f}×",
        ]
        for name, found in asked.items()
    ]
    header = ["Candidate", "Accuracy", "Gain, points", *["Changes with order"] * with_changes, "Cost"]
    notes = [
        f"{name} {found['does']}." + f" But {found['ruled_out']}." * bool(found["ruled_out"])
        for name, found in candidates.items()
        if name != "none"
    ]
    return Section("Candidates", [Table(header, rows, "The candidates on the validation trials", True), *notes])
