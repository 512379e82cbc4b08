"""The part of a fix's report that is about the order bias of picks."""

from collections.abc import Iterator, Mapping

from posbias.accuracy import slots
from posbias.fixing.schema import FixSummary, Side
from posbias.render.page import Block, Figure, Table
from posbias.render.parts import number, points, with_interval


def is_unlabelled(summary: FixSummary) -> bool:
    return "labels" in summary and "measure" in summary


def sentences(summary: FixSummary) -> Iterator[str]:
    before, after = summary["before"], summary["after"]
    if None not in (before.get("changed"), after.get("changed")):
        yield (
            f"The share of answers that change with the order goes from {before['changed']:.0%} to "
            f"{after['changed']:.0%}."
        )
    if "steady" in summary["change"]:
        yield f"The share with one readable answer in all orders changes by {points(summary['change'], 'steady')}."
    if ties := after.get("ties"):
        yield f"Ties are then {ties:.0%} of the verdicts, and were {number(before.get('ties'), '.0%')}."


def blocks(summary: FixSummary, sides: Mapping[str, Side]) -> list[Block]:
    """Without labels, these stand in for the accuracy by letter."""
    curves = [slots.curve(side, "picks", name) for name, side in sides.items()]
    figure = Figure("picks", "How often each letter is picked.", [slots.by_letter(summary, curves, "share", "letter")])
    titles = {"changed": "Changes with the order", "ties": "Ties", "overall": "Agrees with the unchanged model"}
    rows = [[title, *(with_interval(side, name, ".0%") for side in sides.values())] for name, title in titles.items()]
    return [figure, Table(["", *map(str.capitalize, sides)], rows, "The picks on the test trials", in_terminal=True)]
