"""Progress on standard error: a live bar in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 15


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(label: str, total: int, done: int = 0, *, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of further items done."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn()
    left_column = TextColumn("{task.fields[left]}")
    live = console.is_terminal and not quiet
    started, last_line, count = time.monotonic(), -float("inf"), done
    with Progress(*columns, left_column, console=console, transient=True, disable=not live) as bar:
        task = bar.add_task(label, total=total, completed=done, left="")

        def advance(items: int) -> None:
            nonlocal count, last_line
            count += items
            now = time.monotonic()
            left = f"{duration((now - started) * (total - count) / max(count - done, 1))} left"
            bar.update(task, completed=count, left=left)
            if not live and count < total and now - last_line > _SECONDS_BETWEEN_LINES:
                console.print(f"{label} {count}/{total}, {left}", soft_wrap=True)
                last_line = now

        yield advance
