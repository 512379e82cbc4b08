"""A result as one table, with an observation in each row and a variable in each column."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from posbias.schema.check import CheckSummary
from posbias.schema.compare import CompareSummary
from posbias.schema.fix import FixSummary
from posbias.schema.intervene import InterveneSummary
from posbias.schema.monitor import MonitorSummary
from posbias.schema.parts import Fields
from posbias.schema.study import StudySummary
from posbias.storage.rows import Row, plain_fields


def tidy_rows(summary: Fields, rows: Sequence[Row]) -> list[Row]:
    if summary.get("dry_run"):
        return [dict(summary["plan"])]
    return list(_BY_KIND[summary["kind"]](summary, rows) if summary["kind"] in _BY_KIND else _profiles(summary))


def _profiles(summary: Fields, **shared: Any) -> Iterator[Row]:
    for name, shares in summary.get("profiles", {}).items():
        band = summary.get("bands", {}).get(name)
        for place, share in enumerate(shares):
            bounds = {side: band[side][place] if band else float("nan") for side in ("low", "high")}
            yield {**shared, "profile": name, "position": place + 1, "share": share, **bounds}


def _replies(_: Fields, rows: Sequence[Row]) -> Iterator[Row]:
    for row in map(plain_fields, rows):
        yield {"trial": row.pop("document"), **{k: v for k, v in row.items() if k not in ("index", "span")}}


def _fix(summary: FixSummary, rows: Sequence[Row]) -> Iterator[Row]:
    """One row for each prompt and each candidate that was judged on it."""
    for row in _replies(summary, rows):
        shared = {key: value for key, value in row.items() if "/" not in key and key != "candidates"}
        for name in dict.fromkeys(key.partition("/")[0] for key in row if key.endswith(("/score", "/loss"))):
            own = {key.partition("/")[2]: value for key, value in row.items() if key.startswith(f"{name}/")}
            yield {"candidate": summary["settings"]["chosen"] if name == "after" else name, **shared, **own}


def _compare(summary: CompareSummary, _: Sequence[Row]) -> Iterator[Row]:
    if "accuracies" not in summary:
        yield from _profiles(summary)
    for label, found in summary.get("accuracies", {}).items():
        by_slot = zip(found["positions"], found["accuracy"], found["accuracy_interval"], strict=True)
        for slot, (depth, accuracy, (low, high)) in enumerate(by_slot):
            yield {"result": label, "slot": slot, "depth": depth, "accuracy": accuracy, "low": low, "high": high}


def _intervene(summary: InterveneSummary, _: Sequence[Row]) -> Iterator[Row]:
    scales = [entry for entry in summary["scales"] if entry["scale"] != 1]
    for entry in [{**summary, "scale": 1.0}, *scales, *([summary["heads"]] if "heads" in summary else [])]:
        scale = entry["scale"]
        yield from _profiles(entry, scale=",".join(map(str, scale)) if isinstance(scale, list) else scale)


def _study(summary: StudySummary, _: Sequence[Row]) -> Iterator[Row]:
    for number, cell in enumerate(summary["cells"]):
        yield from _profiles(cell, cell=number, **{key: cell[key] for key in ("model", "data", "length")})


def _monitor(summary: MonitorSummary, _: Sequence[Row]) -> Iterator[Row]:
    for entry in summary["history"]:
        for place, share in enumerate(entry["profile"], 1):
            yield {"step": entry["step"], "position": place, "share": share}


def _check(summary: CheckSummary, _: Sequence[Row]) -> Iterator[Row]:
    about = {"model": summary["settings"]["model"], "support": summary["support"], **summary["architecture"]}
    for dtype, sizes in summary["memory_gb"].items():
        yield {**about, "dtype": dtype, **{f"{name}_gb": size for name, size in sizes.items()}}


_BY_KIND: dict[str, Callable[[Any, Sequence[Row]], Iterator[Row]]] = {
    "retrieve": _replies,
    "fix": _fix,
    "compare": _compare,
    "intervene": _intervene,
    "study": _study,
    "monitor": _monitor,
    "check": _check,
}
