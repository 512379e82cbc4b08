"""The YAML of the structural paper's authors, read into the options of `predict`."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from posbias.corpus.files import Warn, read_small
from posbias.corpus.records import NESTING_LIMIT
from posbias.corpus.settings_files import Given, known_fields
from posbias.errors import InputError
from posbias.theory.schedules import Schedule
from posbias.values import check_choice, check_number, check_numbers

FILE_LIMIT, VALUE_LIMIT = 8_000_000, 500_000

_SECTIONS = {
    "mask_config": {"mask_type": "mask", "window_size": "window"},
    "attention_config": {
        "num_heads": "heads",
        "alibi_slopes": "slopes",
        "head_weights": "head_weights",
        "softmax_temperature": "temperature",
    },
    "content_config": {"diagonal_scores": "diagonal", "base_scores": "base"},
}
_TOP = {"sequence_length": "length", "num_layers": "layers"}
_SCHEDULE = "lambda_schedule_config"
_NEEDED = {"constant": ("lambda_const",), "power_decay": ("lambda_0", "beta"), "custom": ("lambdas_custom",)}


def read_rollout_yaml(path: Path, warn: Warn) -> dict[str, Given]:
    top = known_fields(_load(path, warn), str(path), [*_TOP, *_SECTIONS, _SCHEDULE, "save_dir"])
    if not top:
        raise InputError(f"{path} holds no settings. docs/design.md has an example.")
    given = {option: Given(top[key], f"{key} in {path}") for key, option in _TOP.items() if key in top}
    for section, options in _SECTIONS.items():
        fields = known_fields(top.get(section), f"{section} in {path}", options)
        given.update({options[key]: Given(value, f"{section}.{key} in {path}") for key, value in fields.items()})
    keys = ["schedule_type", *(key for needed in _NEEDED.values() for key in needed)]
    if fields := known_fields(top.get(_SCHEDULE), f"{_SCHEDULE} in {path}", keys):
        given["mixing"] = Given(_schedule(fields, path), _SCHEDULE)
    return given


def _schedule(fields: dict[str, Any], path: Path) -> Schedule:
    def name(key: str) -> str:
        return f"{_SCHEDULE}.{key} in {path}"

    kind = check_choice(name("schedule_type"), str(fields.get("schedule_type")).strip().lower(), _NEEDED)
    for key in _NEEDED[kind]:
        if fields.get(key, []) == []:
            raise InputError(f"{name(key)} is missing, and a {kind} schedule needs it. Add it.")
    first = _NEEDED[kind][0]
    if kind == "custom":
        return Schedule(name(first), values=tuple(check_numbers(name(first), fields[first])))
    decay = check_number(name("beta"), fields["beta"]) if kind == "power_decay" else 0.0
    return Schedule(name(first), check_number(name(first), fields[first]), decay)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            ((twice, _),) = Counter(keys).most_common(1)
            raise yaml.MarkedYAMLError(problem=f"the key {twice} appears twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _load(path: Path, warn: Warn) -> object:
    text = read_small(path, warn, FILE_LIMIT).replace("\t", "  ")
    try:
        _check_size(text, path)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: not valid YAML ({getattr(error, 'problem', error)}). Mend it.") from error


def _check_size(text: str, path: Path) -> None:
    """Count values as aliases would expand them, before any is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > VALUE_LIMIT or len(opened) > NESTING_LIMIT:
            raise InputError(
                f"{path} is over the limit of {VALUE_LIMIT:,} values, aliases expanded, or {NESTING_LIMIT} levels of "
                "nesting. Is it the right file?"
            )
