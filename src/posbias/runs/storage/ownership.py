"""Which files of a result folder posbias wrote. No others are ever removed or replaced."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from posbias.errors import InputError
from posbias.runs.storage import names
from posbias.runs.storage.atomic import write_text
from posbias.runs.storage.rows import read_rows

Record: TypeAlias = dict[str, str]
"""For each path within the folder: the file's SHA-256, or `BY_NAME`, or `RESULT`."""
BY_NAME = ""
"""The file is ours whatever it holds. So are those beside the summary, so that a damaged result can be replaced."""
RESULT = "result"
"""The path is a result folder, which has a record of its own."""

_CHECKPOINT = (
    *("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *("model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"),
)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / names.RECORD, json.dumps(record, indent=1, sort_keys=True) + "\n")


def read_record(folder: Path) -> Record:
    """Without a record, the folder is an earlier release's or a copy, and its summary shows what was written."""
    with suppress(OSError, ValueError, AttributeError):
        return {name: str(mark) for name, mark in json.loads((folder / names.RECORD).read_bytes()).items()}
    record: Record = {}
    if (folder / names.SUMMARY).is_file() and (is_result(folder) or (folder / names.LOCK).exists()):
        record = dict.fromkeys((names.SUMMARY, names.ROWS, names.NEXT_ROWS, names.REPORT, names.PROFILES), BY_NAME)
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # a damaged summary shows no more
        summary = json.loads((folder / names.SUMMARY).read_bytes())
        record.update(dict.fromkeys([*_tables(summary), *_weights(folder, summary)], BY_NAME))
        record.update({cell["folder"]: RESULT for cell in summary.get("cells", ())})
    with suppress(InputError, LookupError):
        header = read_rows(folder / names.PROGRESS)[1]
        if "rules" not in header["settings"]:  # only then did an unfinished run write outside the stage
            record.update(dict.fromkeys(_weights(folder, header), BY_NAME))
    return record


def is_result(folder: Path) -> bool:
    """Whether posbias wrote a result here, or began to."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if {"format", "kind", "settings"} <= set(json.loads((folder / names.SUMMARY).read_bytes())):
            return True
    with suppress(InputError):
        return "settings" in read_rows(folder / names.PROGRESS)[1]
    return (folder / names.RECORD).is_file()


def _tables(summary: Mapping[str, Any]) -> Iterator[str]:
    kind = summary["kind"]
    if kind in ("retrieve", "fix"):
        yield "rows.jsonl"
    if kind == "fix" and "cost" in summary:
        yield "candidates.csv"
    if (kind == "fix" and "positions" in summary) or (kind == "retrieve" and "overall" in summary):
        yield "accuracy.csv"
    if kind == "profile" and summary.get("layers", {}).get("slopes") and not summary["settings"]["whole_prompts"]:
        yield "rollout.yaml"
        if summary.get("ablations", {}).get("content"):
            yield "rollout-content.yaml"
    for cell in summary.get("cells", ()):
        yield from (f"table{number}.{form}" for number in cell["tables"] for form in ("csv", "md", "tex"))


def _weights(folder: Path, summary: Mapping[str, Any]) -> Iterator[str]:
    """The files of the corrections and the models."""
    settings = summary["settings"]
    for method, tried in settings.get("tried", {}).items():
        if isinstance(tried, dict) and not tried.get("refusal"):
            yield f"{names.CORRECTIONS}/{method}/correction.json"
            if "refusal" in tried:  # which only a correction of the weights has
                yield f"{names.CORRECTIONS}/{method}/correction.safetensors"
    models = [f"{names.MODELS}/{name}" for name in settings.get("trained", ())]
    if settings.get("exported"):
        models.append(names.MODEL)
    for model in models:
        yield from (f"{model}/{path.name}" for pattern in _CHECKPOINT for path in (folder / model).glob(pattern))


def owned(folder: Path, record: Record) -> Iterator[str]:
    """The recorded files that are still ours. One that the user has since changed, or made a link, is theirs."""
    for name, mark in record.items():
        path = folder / name
        if not is_inside(folder, name):
            continue
        if mark == RESULT:
            of_the_run = dict.fromkeys((names.RECORD, names.LOCK, names.PROGRESS, names.JOURNAL), BY_NAME)
            yield from (f"{name}/{inner}" for inner in owned(path, {**read_record(path), **of_the_run}))
        elif path.is_file() and (mark == BY_NAME or mark == digest_of(path)):
            yield name


def is_inside(folder: Path, name: str) -> bool:
    """Whether the path stays within the folder, with neither `..` nor a link on its way."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts:
        return False
    return Path(os.path.realpath(folder / path)) == folder.resolve() / path
