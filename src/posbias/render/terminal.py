"""A page in the terminal: the verdict, the main tables and a sketch of the profile."""

import numpy as np
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from posbias.render.page import Page, Series, Table
from posbias.render.tables import printable
from posbias.render.thinning import column_peaks

_BARS = " ▁▂▃▄▅▆▇█"
_HEIGHT = 5


def show(page: Page, console: Console) -> None:
    console.print(Text(printable(page.title), style="bold"))
    console.print(Text(printable(page.subtitle), style="dim"), end="\n\n")
    for place, sentence in enumerate(page.verdict):
        console.print(Text(printable(sentence), style="" if place else "bold"))
    for block in page.blocks:
        if isinstance(block, Table) and block.in_terminal:
            console.print()
            console.print(Text(printable(block.caption), style="dim"))
            console.print(_table(block, console.width))
    if page.sketch:
        console.print()
        console.print(Text(sketch(page.sketch, max(min(console.width - 12, 64), 16))))
    if page.next_step:
        console.print()
        console.print(Text(page.next_step.caption))
        console.print(Text(printable(page.next_step.text), style="bold"), soft_wrap=True)  # so that it can be copied


def _table(table: Table, width: int) -> RichTable:
    cells = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    if sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True)) <= width:
        cells = [[cell.replace("\n", " ") for cell in row] for row in cells]
    drawn = RichTable(box=None, pad_edge=False)
    for place, name in enumerate(cells[0]):
        drawn.add_column(Text(name), justify="right" if place and not table.prose else "left", overflow="fold")
    for row in cells[1:]:
        drawn.add_row(*map(Text, row))
    return drawn


def sketch(series: Series, width: int) -> str:
    """Bars on a log scale. Each column shows the largest of its positions, so that end peaks survive."""
    values = np.nan_to_num(np.asarray(series.y, dtype=np.float64))
    columns = column_peaks(values, width)
    top = columns.max()
    if top <= 0:
        return ""
    bottom = max(columns[columns > 0].min(), top * 1e-6)
    heights = np.log(np.maximum(columns, bottom) / bottom) / max(np.log(top / bottom), np.log(2))
    eighths = 1 + np.round(heights * (8 * _HEIGHT - 1)).astype(int)
    labels = {int(eighths.max() - 1) // 8: f"{top:.2g}", 0: f"{bottom:.2g}"}
    lines = [
        f"{labels.get(level, ''):>9} " + "".join(_BARS[e] for e in np.clip(eighths - 8 * level, 0, 8))
        for level in range(max(labels), -1, -1)
    ]
    axis = f"{'1':>11}{len(values):>{max(len(columns) - 1, 2)},}"
    return "\n".join([f"{printable(series.label)} by position, log scale", *lines, axis])
