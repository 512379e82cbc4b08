"""The part of a comparison's report that is about accuracy."""

from typing import Any

from posbias.accuracy import slots
from posbias.accuracy.compare.schema import CompareSummary
from posbias.render.page import Block, Figure, Lines, Section, Table
from posbias.render.parts import in_points, points, with_bounds
from posbias.schema import Fields

METHOD = (
    "Each result is compared with the first. Where they share their trials, changes are paired by trial, which gives "
    "narrower intervals. Brackets are 95% intervals, and those of the slots' changes hold for all slots at once. A "
    "result counts as worse where it falls by more than chance explains: overall or in any one slot, in the whole "
    "result or at any one length or distance. For paired trials, a test of the changes' signs decides that."
)
_HEADLINES = {
    "better": "{0} is better than {1}.",
    "worse": "{0} is worse than {1}.",
    "no difference": "These trials do not show that {0} is better or worse than {1}.",
    "undecidable": "The accuracy of {0} cannot be compared with that of {1}: {2}.",
}
_MIXED = {
    "rise": "{0} is better than {1} overall, but worse in some places.",
    "fall": "{0} is worse than {1} overall, but better in some places.",
    None: "{0} is better than {1} in some places, and worse in others.",
}
_FIGURES = {"overall": "Overall", "worst": "Worst slot", "gap": "Gap", "changed": "Changes with order"}


def verdict(summary: CompareSummary) -> list[str]:
    first, sentences = next(iter(summary["accuracies"])), []
    for label, change in summary["changes"].items():
        whole = "rise" if "overall" in change["rises"] else "fall" if "overall" in change["falls"] else None
        headline = _MIXED[whole] if change["verdict"] == "mixed" else _HEADLINES[change["verdict"]]
        sentences.append(headline.format(label, first, change.get("reason")))
        if "overall" in change:
            sentences.append(
                f"Overall accuracy changes by {points(change, 'overall')}, the worst slot by "
                f"{points(change, 'worst')}, and the gap by {points(change, 'gap')}."
            )
        if change["falls"]:
            sentences.append(f"It is less accurate {' and '.join(change['falls'])}.")
        if "changed" in change:
            sentences.append(f"The share of answers that depend on the order changes by {points(change, 'changed')}.")
    return sentences


def section(summary: CompareSummary) -> Section:
    results, changes = summary["accuracies"], summary["changes"]
    first, base = next(iter(results.items()))
    colours = {label: place for place, label in enumerate(results)}
    has_letters = "labels" in base and all(found.get("labels") == base["labels"] for found in results.values())

    def lines(sources: Fields, y_label: str, scale: float = 1, **more: Any) -> Lines:
        series = [
            slots.curve(
                found, "accuracy", label, None if has_letters else results[label]["positions"], colour=colours[label]
            ).scaled(scale)
            for label, found in sources.items()
        ]
        if has_letters:
            return slots.by_letter(base, series, y_label, **more)
        return Lines(series, slots.DEPTH, y_label, **more)

    def cell(found: Fields, name: str) -> str:
        return "n/a" if found.get(name) is None else slots.figure(found, name)

    names = [name for name in _FIGURES if any(found.get(name) is not None for found in results.values())]
    figures = [[label, *(cell(found, name) for name in names)] for label, found in results.items()]
    rows = [[_FIGURES[name], *(in_points(c, name) if name in c else "n/a" for c in changes.values())] for name in names]
    by_slot = {label: change for label, change in changes.items() if "accuracy" in change}
    if has_letters:
        slot_names = [f"Right at {label}" for label in base["labels"]]
    elif all(slots.slot_names(results[label]) == slots.slot_names(base) for label in by_slot):
        slot_names = slots.slot_names(base)
    else:
        slot_names = [f"depth {depth:.0%}" for depth in base["positions"]]
    for slot, name in enumerate(slot_names if by_slot else ()):
        there = {label: in_points(slots.at_slot(c, "accuracy", slot), "accuracy") for label, c in by_slot.items()}
        rows.append(
            [name if has_letters else f"Slot {slot + 1}: {name}", *(there.get(label, "n/a") for label in changes)]
        )
    header = ["", *(f"{label} ({'paired' if change['paired'] else 'unpaired'})" for label, change in changes.items())]
    blocks: list[Block] = [
        Table(
            ["Result", *(f"{_FIGURES[name]}, points" if name == "gap" else _FIGURES[name] for name in names)],
            figures,
            "Each result",
            True,
        ),
        Table(header, rows, f"Change from {first}, in points", in_terminal=True),
    ]
    if "overall" in names:
        accuracy = lines(results, "accuracy", y_range=slots.SHARES)
        blocks.insert(0, Figure("accuracy", f"Accuracy by position{with_bounds([accuracy], 'intervals')}.", [accuracy]))
    if by_slot:
        shifts = lines(by_slot, "change of accuracy (points)", 100, level=0, y_range=None)
        blocks.append(Figure("accuracy_change", f"The change from {first} in each slot, with its interval.", [shifts]))
    return Section("Accuracy", blocks)
