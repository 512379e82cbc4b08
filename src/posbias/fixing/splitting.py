"""Dealing a task's trials out to fitting, choosing and proving, so that no question serves two of them."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from posbias.errors import InputError
from posbias.retrieval.tasks.base import Material, Task, Trial
from posbias.stats.bootstrap import ENOUGH_UNITS


def split(
    task: Task, material: Material, counts: Mapping[str, int], least: int, turns: Iterator[str] | None = None
) -> dict[str, list[Trial]]:
    """The trials of each part, which takes `least` in all.

    With `turns`, a part keeps its trials however many the others take. Without, each goes to the emptiest part.
    """
    found: dict[str, list[Trial]] = {part: [] for part in counts}
    seen: set[tuple[str, ...]] = set()
    with closing(task.trials(material)) as trials:
        for trial in trials:
            key = (trial.question, *(sorted(trial.ranking) if task.picks else trial.answers))
            if key in seen or (task.picks and trial.right is None):
                continue
            seen.add(key)
            part = next(turns) if turns else min(counts, key=lambda part: len(found[part]) / counts[part])
            if len(found[part]) < counts[part]:
                found[part].append(trial)
            if all(len(found[part]) == wanted for part, wanted in counts.items()):
                return found
    if len(seen) < least or len(found["test"]) < ENOUGH_UNITS:
        raise InputError(
            f"The data has {len(seen):,} different {'labelled ' * bool(task.picks)}questions, and fitting, choosing "
            f"and proving on separate ones takes at least {least}. Add rows."
        )
    sizes = ", ".join(f"{len(found[part]):,} of {wanted:,} for {part}" for part, wanted in counts.items())
    material.warn(f"The data gives fewer trials than wanted: {sizes}.")
    return found
