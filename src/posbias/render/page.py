"""What a report holds, apart from how the terminal or a browser shows it. All strings are plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posbias.errors import InputError
from posbias.registry import FEATURES
from posbias.schema import Fields


@dataclass(frozen=True)
class Series:
    label: str
    y: ArrayLike
    x: ArrayLike | None = None
    """By default 1, 2, 3 and so on."""
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    style: Literal["line", "dashed", "points"] = "line"
    colour: int | None = None
    """Its place in the palette. By default, its place in the figure."""

    def scaled(self, factor: float) -> "Series":
        y, low, high = (
            v if v is None else factor * np.array(v, dtype=np.float64) for v in (self.y, self.low, self.high)
        )
        return replace(self, y=y, low=low, high=high)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Lines:
    series: Sequence[Series]
    x_label: str
    y_label: str
    title: str = ""
    log_y: bool = False
    log_x: bool = False
    y_range: tuple[float, float] | None = None
    x_range: tuple[float, float] | None = None
    x_ticks: Sequence[str] | None = None
    """Names for 1, 2, 3 and so on."""
    level: float | None = None
    """A dotted horizontal line."""
    marks: Sequence[float] = ()
    """Faint vertical lines."""
    shaded: tuple[float, float] | None = None
    ordered: bool = False
    """Whether the series are steps of one sequence, and take their colours from one scale."""


@dataclass(frozen=True)
class Heat:
    values: ArrayLike
    """`[rows, columns]`, drawn with the first row at the bottom."""
    x_label: str
    y_label: str
    value_label: str
    title: str = ""
    x_range: tuple[float, float] | None = None
    y_ticks: Sequence[str] | None = None
    log: bool = False
    value_range: tuple[float, float] | None = None
    first_row: int = 1
    """The number of the bottom row."""
    is_signed: bool = False
    """Whether zero is white, with one colour for each sign."""


@dataclass(frozen=True)
class Figure:
    name: str
    """The stem of its file."""
    caption: str
    panels: Sequence[Lines | Heat]
    columns: int = 1


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    in_terminal: bool = False
    prose: bool = False
    """Whether cells are running text, to be set flush left and wrapped."""


@dataclass(frozen=True)
class Shaded:
    """Pieces of text, each shaded by a weight from 0 to 1."""

    caption: str
    pieces: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Verbatim:
    """Text that keeps its line breaks, folded under its caption."""

    caption: str
    text: str


Block: TypeAlias = str | Figure | Table | Shaded | Verbatim


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: Sequence[str]
    """A headline, then further sentences."""
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    sketch: Series | None = None
    """The profile that the terminal draws."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Further text files of the result folder, by name."""
    next_step: Verbatim | None = None
    """A command to run next."""

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in section.blocks]

    @property
    def figures(self) -> list[Figure]:
        return [block for block in self.blocks if isinstance(block, Figure)]


def page_module(kind: str) -> ModuleType:
    """The module of a kind of result has `page(summary)`, and may have `table(summary, rows)`."""
    if kind not in FEATURES:
        raise InputError(f"This posbias has no report for a result of kind {kind!r}. Upgrade posbias.")
    return import_module(f"posbias.{FEATURES[kind]}.page")


def page_of(summary: Fields) -> Page:
    page: Page = page_module(summary["kind"]).page(summary)
    return page
