"""Rows from Python's own objects: iterables, and those of pandas, `datasets` and LangChain."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from posbias.corpus.files import Warn
from posbias.errors import InputError


class Fields(dict[str, Any]):
    """The fields of an object, which a caller's pipeline gets back as the `original`."""

    def __init__(self, original: object, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.original = original


def is_splits(data: object) -> bool:
    """Whether `data` is a dictionary of datasets by split."""
    return isinstance(data, dict) and type(data).__name__.endswith("DatasetDict")


def rows_of(data: Any, name: str, warn: Warn) -> Iterator[Any]:
    rows: Iterable[Any] = data
    if is_splits(data):
        if "train" not in data and len(data) != 1:
            raise InputError(f"{name} has the splits {', '.join(data)}. Name one of them as the data.")
        split = "train" if "train" in data else next(iter(data))
        if len(data) > 1:
            warn(f"Of the splits of {name} ({', '.join(data)}), only train is read.")
        return rows_of(data[split], name, warn)
    if hasattr(data, "itertuples"):  # a DataFrame iterates over its column names
        names = [str(column) for column in data.columns]
        rows = (dict(zip(names, row, strict=True)) for row in data.itertuples(index=False, name=None))
    elif hasattr(data, "with_format"):  # a dataset that is set to give tensors or frames
        rows = data.with_format(None)
    return map(_plain, rows)


def _plain(value: Any, depth: int = 8) -> Any:
    """`value` in the types that a file would give."""
    if isinstance(value, str) or depth == 0:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "page_content"):
        return Fields(value, {"page_content": value.page_content, "metadata": _plain(value.metadata, depth - 1)})
    if isinstance(value, Mapping):
        return {key: _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    return None if value is getattr(sys.modules.get("pandas"), "NA", None) else value
