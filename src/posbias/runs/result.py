"""What every command returns."""

import copy
import json
import os
from collections.abc import Mapping
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posbias.errors import InputError, import_extra
from posbias.render.page import page_module, page_of
from posbias.render.parts import profile_rows
from posbias.render.tables import as_csv
from posbias.runs.storage import folder as files
from posbias.runs.storage import names
from posbias.runs.storage.rows import Measured, plain_fields
from posbias.runs.storage.staging import Staging
from posbias.runs.strict import strict
from posbias.schema import Fields, Row
from posbias.stats.distances import Floats
from posbias.values import check_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    """A summary with the rows that it was made from. Get one from a command or from `posbias.load`."""

    def __init__(self, summary: Mapping[str, Any], measured: Measured) -> None:
        self._summary: Fields = strict(summary)
        self._measured = measured

    @property
    def kind(self) -> str:
        """The command that made this result."""
        return str(self._summary["kind"])

    @cached_property
    def profiles(self) -> dict[str, Floats]:
        """Each profile by name: the share of the influence at each position, which sums to 1."""
        return {name: np.array(p, dtype=np.float64) for name, p in self._summary["profiles"].items()}

    @property
    def rows(self) -> list[Row]:
        """A dictionary for each prompt, with its raw measurements. Their fields depend on the kind of result."""
        return self._measured.rows

    def to_dict(self) -> dict[str, Any]:
        """The summary, as the command line prints it in JSON."""
        return copy.deepcopy(dict(self._summary))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each reply or each position. docs/running.md lists the columns."""
        pandas, table = import_extra("pandas", "pandas", "to_pandas"), getattr(page_module(self.kind), "table", None)
        if self._summary.get("dry_run"):
            return pandas.DataFrame([self._summary["plan"]])
        return pandas.DataFrame(table(self._summary, self.rows) if table else profile_rows(self._summary))

    def plot(self, name: str | None = None, *, ax: Any = None) -> "Figure":
        """The report's first figure, or the one called `name`, as a matplotlib figure.

        Args:
            name: The name of another figure. A wrong one lists them all.
            ax: Your own Axes to draw in. It gets the figure's first panel, and a list of Axes gets one panel each.
        """
        from posbias.render.figures import draw, draw_into

        figures = {figure.name: figure for figure in page_of(self._summary).figures}
        if not figures:
            raise InputError(f"A result of `posbias {self.kind}` has no figures. Use `.to_dict()`.")
        figure = figures[check_choice("The figure's name", name or next(iter(figures)), figures)]
        return draw(figure) if ax is None else draw_into(figure, ax)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the result and its report into `folder`, and return the report's path."""
        path = Path(folder).expanduser()
        with files.claimed(path):
            staging, is_finished = Staging(path), (path / names.SUMMARY).exists()
            if is_finished and self._is_in(path):
                staging.kept.add(".")  # its models and corrections are not in memory
            if not overwrite and ((path / names.PROGRESS).exists() or (is_finished and not staging.kept)):
                raise InputError(f"{path} holds another result. Name another folder, or pass overwrite=True.")
            write_files(self, staging)
        return path / names.REPORT

    def _is_in(self, folder: Path) -> bool:
        try:
            return files.read_summary(folder) == self._summary
        except InputError:  # it is damaged
            return False

    def __repr__(self) -> str:
        return f"<posbias {self.kind} result: {page_of(self._summary).verdict[0]}>"

    def _repr_html_(self) -> str:
        from posbias.render.html import as_html

        # The frame keeps the report's styles out of the notebook.
        source = escape(as_html(page_of(self._summary)))
        return f'<iframe sandbox srcdoc="{source}" style="width:100%;height:720px;border:0"></iframe>'


def summary_of(result: Result) -> Fields:
    """Without the copy that `to_dict` makes for a user, so it must not be changed."""
    return result._summary


def write_files(result: Result, staging: Staging) -> None:
    """The caller holds the folder."""
    from posbias.render.html import as_html

    page = page_of(summary := result._summary)
    extras = {names.REPORT: as_html(page), names.PROFILES: _profiles_csv(summary["profiles"]), **page.files}
    texts = [plain_fields(row) for row in result.rows]
    if any(isinstance(value, str) for fields in texts for value in fields.values()):
        extras["rows.jsonl"] = "".join(json.dumps(strict(fields)) + "\n" for fields in texts)
    files.write_result(staging, summary, result._measured, extras)


def _profiles_csv(profiles: Mapping[str, list[float]]) -> str:
    length = max(map(len, profiles.values()), default=0)
    lines = ([j + 1, *(p[j] if j < len(p) else None for p in profiles.values())] for j in range(length))
    return as_csv(["position", *profiles], lines)
