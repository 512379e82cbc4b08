"""What every command returns."""

import copy
import json
import math
import os
from collections.abc import Mapping
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posbias.errors import InputError, import_extra
from posbias.render.page import Page, page_of
from posbias.render.tables import as_csv
from posbias.results.tidy import tidy_rows
from posbias.stats.distances import Floats
from posbias.storage import folder as files
from posbias.storage.rows import Measured, Row, plain_fields
from posbias.values import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """A summary with the rows that it was made from. Get one from a command or from `posbias.load`."""

    def __init__(self, summary: Mapping[str, Any], measured: Measured) -> None:
        self._summary: files.Summary = strict(summary)
        self._measured = measured

    @property
    def kind(self) -> str:
        """The command that made this result."""
        return str(self._summary["kind"])

    @cached_property
    def profiles(self) -> dict[str, Floats]:
        """Each profile by name: one non-negative number a position, summing to 1."""
        return {name: np.array(p, dtype=np.float64) for name, p in self._summary["profiles"].items()}

    @property
    def rows(self) -> list[Row]:
        """One dictionary a prompt, with its `index`, `document`, `tokens` and raw measurements."""
        return self._measured.rows

    def to_dict(self) -> dict[str, Any]:
        """The summary, as the command line prints it in JSON."""
        return copy.deepcopy(self._summary)

    def to_pandas(self) -> Any:
        """A tidy DataFrame, such as one row a reply or one row a position. docs/results.md lists the columns."""
        return import_extra("pandas", "pandas", "to_pandas").DataFrame(tidy_rows(self._summary, self.rows))

    def plot(self, name: str | None = None, *, ax: Any = None) -> "Figure":
        """The report's first figure, or the one called `name`, as a matplotlib figure.

        Args:
            ax: Your own Axes to draw in. Of a figure with several panels, it gets the first; a list gets one each.
        """
        from posbias.render.figures import draw, draw_into

        figures = {figure.name: figure for figure in self._page().figures}
        if not figures:
            raise InputError(f"A result of `posbias {self.kind}` has no figures. Use `.to_dict()`.")
        figure = figures[check_choice("The figure's name", name or next(iter(figures)), figures)]
        return draw(figure) if ax is None else draw_into(figure, ax)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the result and its report into `folder`, and return the report's path."""
        path = Path(folder).expanduser()
        with files.claimed(path):
            unfinished, finished = (path / files.PROGRESS).exists(), (path / files.SUMMARY).exists()
            if not overwrite and (unfinished or (finished and files.read_summary(path) != self._summary)):
                raise InputError(f"{path} holds another result. Name another folder, or pass overwrite=True.")
            self._write(path)
        return path / files.REPORT

    def _page(self) -> Page:
        return page_of(self._summary)

    def _write(self, folder: Path) -> None:
        from posbias.render.html import as_html

        page = self._page()
        extras = {files.REPORT: as_html(page), "profiles.csv": self._profiles_csv(), **page.files}
        texts = [plain_fields(row) for row in self.rows]
        if any(isinstance(value, str) for fields in texts for value in fields.values()):
            extras["rows.jsonl"] = "".join(json.dumps(strict(fields)) + "\n" for fields in texts)
        files.write_result(folder, self._summary, self._measured, extras)

    def _profiles_csv(self) -> str:
        profiles = self._summary["profiles"]
        length = max(map(len, profiles.values()), default=0)
        lines = ([j + 1, *(p[j] if j < len(p) else None for p in profiles.values())] for j in range(length))
        return as_csv(["position", *profiles], lines)

    def __repr__(self) -> str:
        return f"<posbias {self.kind} result: {self._page().verdict[0]}>"

    def _repr_html_(self) -> str:
        from posbias.render.html import as_html

        # The frame keeps the report's styles out of the notebook.
        source = escape(as_html(self._page()))
        return f'<iframe sandbox srcdoc="{source}" style="width:100%;height:720px;border:0"></iframe>'


def strict(value: Any) -> Any:
    """`value` in the types of strict JSON, with None for every number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else strict(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
