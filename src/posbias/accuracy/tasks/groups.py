"""Asking several questions of each context, so that a model or a server's cache reads it once for them all.

The relevant items of a group of trials take the places of the slots, among distractors that stay where they are. Each
further context moves them on by one slot. So there are as many contexts as slots, and each trial meets each slot once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice, pairwise
from typing import TypeAlias

from posbias.accuracy.counting import Ruler
from posbias.accuracy.tasks.context import BORDER, prompt_row
from posbias.accuracy.tasks.trials import Seat, Trial
from posbias.accuracy.tasks.wording import Wording
from posbias.schema import Row
from posbias.stats.looks import FIRST_LOOK

Numbered: TypeAlias = tuple[int, Trial]

_LONGEST_BLOCK = 4 * FIRST_LOOK
USUAL_SIZE, _ENOUGH_GROUPS = 5, 8
"""Intervals need several groups. So a group has more than the usual size only once there are enough before it."""


def block_end(place: int) -> int:
    """Groups form within blocks of trials, which end where a look does. A later trial thus changes no earlier group."""
    ends = (FIRST_LOOK, 2 * FIRST_LOOK, (place // _LONGEST_BLOCK + 1) * _LONGEST_BLOCK)
    return next(end for end in ends if end > place)


def grouped(trials: Iterable[Numbered], positions: int) -> Iterator[Numbered]:
    """Give the trials in their order, with a seat for each that can share its contexts."""
    stream, place = iter(trials), 0
    for first in stream:
        block = [first, *islice(stream, block_end(place) - place - 1 if first[1].clashes else 0)]
        yield from seated(block, min(positions, max(USUAL_SIZE, place // _ENOUGH_GROUPS)))
        place += len(block)


def seated(block: Sequence[Numbered], size: int) -> list[Numbered]:
    """Each trial joins the first group that has room, and in which no item answers another's question."""
    groups: list[dict[int, Trial]] = []
    for number, trial in block:
        open_groups = (group for group in groups if len(group) < size)
        home = next((group for group in open_groups if all(_get_along(trial, one) for one in group.values())), None)
        if home is not None:
            home[number] = trial
        elif trial.clashes:
            groups.append({number: trial})
    seats = {
        number: Seat(min(group), list(group.values()), place)
        for group in groups
        for place, number in enumerate(group)
        if len(group) > 1
    }
    return [
        (number, replace(trial, seat=seats[number], distractors=trial.others()) if number in seats else trial)
        for number, trial in block
    ]


def _get_along(one: Trial, other: Trial) -> bool:
    if not (one.clashes and other.clashes) or one.question == other.question:
        return False
    return not one.clashes(other.relevant[0]) and not other.clashes(one.relevant[0])


def stand_in(seat: Seat, ruler: Ruler) -> Trial:
    """Give a trial whose prompt is as long as any of the group's. Its first items are those of the members."""
    first, *others = members = seat.members
    free = (item for item in first.others() if not any(one.clashes and one.clashes(item) for one in others))
    question = max((member.question for member in members), key=ruler.count)
    return replace(first, question=question, distractors=chain((member.relevant[0] for member in others), free))


def shared_prompts(
    number: int, trial: Trial, items: Sequence[str], places: Sequence[int], wording: Wording, ruler: Ruler
) -> Iterator[Row]:
    """Give a seated trial's prompt for each slot. `items` are those of its `stand_in`, and `places` the slots'.

    Tokens merge only across nearby characters. So the stretches between the slots are counted once for all contexts.
    """
    assert trial.seat
    count, (head, tail) = cache(ruler.count), wording.frame(trial.question)
    around = ruler.count_prompt(head + tail) - count(head + tail)
    cuts = sorted({*places, *(min(place + 2, len(items)) for place in places), len(items)})

    def added(before: str, piece: str) -> int:
        return count(before[-BORDER:] + piece) - count(before[-BORDER:])

    for slot, place in enumerate(places):
        turn = (slot - trial.seat.place) % len(places)
        shown, tokens, last = _rotated(items, places, turn), count(head), head
        for start, stop in pairwise(cuts):
            if start == place:
                first = ruler.before + tokens + added(last, wording.lead(place + 1).rstrip(" "))
            piece = wording.joined(shown[start:stop], start + 1)
            tokens, last = tokens + added(last, piece), last[-BORDER:] + piece
        text, span = wording.marked(trial.question, shown, [place])
        sizes = first, first + max(count(text[slice(*span)]), 1), around + tokens + added(last, tail)
        row = prompt_row(number, trial, shown, place, (text, span), sizes)
        yield {**row, "slot": slot, "group": trial.seat.group, "context": turn}


def _rotated(items: Sequence[str], places: Sequence[int], turn: int) -> list[str]:
    """Put the first items at the `places`, starting from the place `turn`, and the others in between."""
    context = list(items[len(places) :])
    for slot, place in enumerate(places):
        context.insert(place, items[(slot - turn) % len(places)])
    return context
