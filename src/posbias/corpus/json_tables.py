"""The rows of a JSON file that is one object: a wrapper around a list, or a table as pandas or `datasets` writes it."""

from collections.abc import Collection, Mapping
from typing import Any

from posbias.corpus.cells import field, folded, listed_names
from posbias.corpus.exports import exported_rows
from posbias.corpus.files import Reading
from posbias.errors import InputError


def rows_within(value: Mapping[str, Any], name: str, reading: Reading) -> list[Any] | None:
    """None if the object is itself the only row."""
    if (rows := exported_rows(value)) is not None:
        return rows
    parts = list(value.values())
    if (
        {"columns", "data"} <= value.keys()
        and _all(list, [value["columns"], value["data"]])
        and _all(list, value["data"])
    ):
        return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
    if _all(dict, parts) and _are_numbers(value.get("inputs", ())):  # else it is one row of LangSmith
        return _nested_table(value, name, reading.columns)
    if len(parts) > 1 and _all(list, parts) and len(set(map(len, parts))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if len(parts) > 1 and _all(str, parts) and _are_numbers(value):  # a pandas Series
        return parts
    return _wrapped_list(value, name, reading)


def _all(kind: type, items: Collection[object]) -> bool:
    return bool(items) and all(isinstance(item, kind) for item in items)


def _are_numbers(keys: Collection[str]) -> bool:
    return all(key.isdecimal() for key in keys)


def _nested_table(value: Mapping[str, Mapping[str, Any]], name: str, columns: Collection[str]) -> list[Any]:
    """pandas' orients `columns` and `index`, each of which is the other turned round."""
    inner = list(dict.fromkeys(key for part in value.values() for key in part))
    wanted = set(map(folded, columns))

    def looks_like_columns(keys: Collection[str]) -> tuple[bool, bool, bool]:
        return not _are_numbers(keys), bool(wanted & set(map(folded, keys))), len(keys) == 1

    if looks_like_columns(value) == looks_like_columns(inner):
        raise InputError(
            f"{name}: it is not clear whether the columns are {listed_names(value)}, or {listed_names(inner)}. "
            'Pass --column, or save the table with orient="records".'
        )
    if looks_like_columns(inner) > looks_like_columns(value):
        return list(value.values())
    return [{column: cells.get(key) for column, cells in value.items()} for key in inner]


def _wrapped_list(value: Mapping[str, Any], name: str, reading: Reading) -> list[Any] | None:
    lists = {key: item for key, item in value.items() if isinstance(item, list)}
    if len(lists) != 1:
        return None
    ((key, items),) = lists.items()
    if named := [item for column in reading.columns if (item := field(value, column)) is not None]:
        return items if named == [items] and _all(str, items) else None
    if any(isinstance(item, dict) and ("role" in item or "from" in item) for item in items[:1]):  # one chat
        return None
    # A row can have a list too, such as its tags. What holds more text is taken to be the data.
    beside = [item for item in value.values() if isinstance(item, str) and " " in item]
    if len(str(items)) <= sum(map(len, beside)):
        return None
    if beside:
        reading.warn(f"The rows of {name} are taken to be the items of its list {key[:40]!r}.")
    return items
