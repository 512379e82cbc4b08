"""Which column plays which role in a task's rows: the one that `--columns` names, or one with a usual name."""

from collections.abc import Mapping, Sequence
from typing import Any

from posbias.corpus.cells import field, folded, is_blank, listed_names, structured
from posbias.corpus.columns import column_names, filled
from posbias.corpus.records import Record
from posbias.errors import InputError, brief
from posbias.values import listed


def check_columns(given: str | Mapping[str, str] | None, roles: Sequence[str]) -> dict[str, str]:
    """The value of `--columns`, as a column's name by role."""
    pairs = given.items() if isinstance(given, Mapping) else [str(one).partition("=")[::2] for one in listed(given)]
    found: dict[str, str] = {}
    for role, name in pairs:
        # A role is also taken in the singular or the plural.
        known = next((own for own in roles if own.removesuffix("s") == folded(role).removesuffix("s")), None)
        if not roles:
            raise InputError("--columns is not for this task. Leave it out, or check --task.")
        if known is None or known in found or is_blank(name):
            raise InputError(
                f"--columns takes pairs such as {roles[0]}=NAME, once for any of {', '.join(roles)}. "
                f"It cannot use {brief(role)}."
            )
        found[known] = str(name).strip()
    return found


def columns_for(role: str, usual: Sequence[str], sample: Sequence[Record], given: Mapping[str, str]) -> list[str]:
    """The names to try in a row, in order."""
    names = column_names(sample)
    have = f"The rows have: {listed_names(names) or 'no columns'}."
    if role in given:
        if not any(first_filled(record.value, [given[role]]) is not None for record in sample):
            raise InputError(f"{sample[0].where}: nothing in the column {brief(given[role])} of --columns. {have}")
        return [given[role]]
    present = set(map(folded, names)) - set(map(folded, given.values()))
    if not (known := [name for name in usual if name in present]):
        raise InputError(
            f"{sample[0].where}: nothing in a column named {', '.join(usual[:4])} or the like. {have} "
            f"Name the one with the {role} in --columns, or check --task."
        )
    return [name for name in known if filled(sample, name)] or known


def first_filled(row: Any, names: Sequence[str]) -> Any:
    """The first of these cells that is not blank, or None. A name may be a path such as `meta.answer`."""
    return next((cell for name in names if not is_blank(cell := _cell(row, name))), None)


def _cell(row: Any, name: str) -> Any:
    if not isinstance(row, dict):
        return None
    outer, _, inner = name.partition(".")
    cell = field(row, name)
    return _cell(structured(field(row, outer)), inner) if cell is None and inner else cell
