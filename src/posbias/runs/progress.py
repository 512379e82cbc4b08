"""Progress on standard error: a live bar in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 15
_SETTLING, _LONGEST_WARM_UP = 5, 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Pace:
    """The time left. The first items also pay for imports and compiling, so later ones set the pace where they can."""

    def __init__(self, now: float, done: int) -> None:
        self._start = now, done
        self._first: tuple[float, int] | None = None

    def seconds_left(self, now: float, done: int, total: int) -> float | None:
        """None while it is too early to say."""
        self._first = self._first or (now, done)
        warm_up = self._first[0] - self._start[0]
        is_settled = done > self._first[1] and now - self._first[0] >= min(warm_up, _SETTLING)
        if not is_settled and warm_up < _LONGEST_WARM_UP:
            return None
        then, before = self._first if is_settled else self._start
        return (now - then) * (total - done) / max(done - before, 1)


@contextmanager
def progress(label: str, total: int, done: int = 0, *, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of further items done."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn()
    left_column = TextColumn("{task.fields[left]}")
    live = console.is_terminal and not quiet
    pace, last_line, count = Pace(time.monotonic(), done), -float("inf"), done
    with Progress(*columns, left_column, console=console, transient=True, disable=not live) as bar:
        task = bar.add_task(label, total=total, completed=done, left="")

        def advance(items: int) -> None:
            nonlocal count, last_line
            count += items
            now = time.monotonic()
            seconds = pace.seconds_left(now, count, total)
            left = "" if seconds is None else f"{duration(seconds)} left"
            bar.update(task, completed=count, left=left)
            if not live and left and count < total and now - last_line > _SECONDS_BETWEEN_LINES:
                console.print(f"{label} {count}/{total}, {left}", soft_wrap=True)
                last_line = now

        yield advance
