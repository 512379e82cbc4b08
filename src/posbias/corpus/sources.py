"""What `--data` names: the built-in text, a file, a folder, standard input, a dataset or an iterable."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from posbias.corpus.files import STDIN, Reading, Warn, shown, suffix_of
from posbias.corpus.objects import is_splits, rows_of
from posbias.corpus.records import TABLE_SUFFIXES, TEXT_SUFFIXES, Record, read_records
from posbias.errors import InputError, PosbiasError, first_line, import_extra
from posbias.runs.storage.names import LOCK

Data: TypeAlias = str | os.PathLike[str] | Iterable[str] | Iterable[dict[str, Any]] | None

BUILT_IN = "the built-in English text (Python's reference manual)"
_DATASET = "hf:"
_SHORT_NAMES = {
    "fineweb-edu": "hf:HuggingFaceFW/fineweb-edu:sample-10BT",
    "dclm": "hf:mlfoundations/dclm-baseline-1.0",
    "wikipedia": "hf:wikimedia/wikipedia:20231101.en",
}


def describe(data: Data) -> str:
    """The name of the data in settings and reports. A path that does not exist is refused here, early."""
    if data is None:
        return BUILT_IN
    if not isinstance(data, str | os.PathLike):
        if not isinstance(data, Iterable) or (isinstance(data, bytes | dict) and not is_splits(data)):
            raise InputError("data must be a path, a dataset name, a DataFrame, or an iterable of strings or of rows.")
        return "texts given in Python"
    return _dataset_name(data) or shown(_existing(data))


def source_tables(data: Data, reading: Reading) -> Iterator[Iterator[Record]]:
    """The records of each file, apart, since each has its own columns."""
    for records in _tables(data, reading):
        yield chain.from_iterable(map(_flattened, records))


def _tables(data: Data, reading: Reading) -> Iterator[Iterator[Record]]:
    if data is None:
        from pydoc_data.topics import topics

        # Some topics are one text under two names, and a prompt is never repeated.
        yield (Record(text, BUILT_IN) for text in dict.fromkeys(text for _, text in sorted(topics.items())))
    elif not isinstance(data, str | os.PathLike):
        rows = rows_of(data, "the data", reading.warn)
        yield (Record(item, f"item {place} of the data") for place, item in enumerate(rows, 1))
    elif name := _dataset_name(data):
        yield _streamed(name)
    elif not (path := _existing(data)).is_dir():
        yield read_records(path, reading)
    elif (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow"))):
        yield _saved_dataset(path, reading.warn)
    else:
        yield from (read_records(file, reading) for file in _files_in(path, reading.warn))


def _flattened(record: Record) -> Iterator[Record]:
    """A row with names. One of SQuAD's articles gives its paragraphs, and a list of cells gets numbers for names."""
    value, where = record
    paragraphs = value.get("paragraphs") if isinstance(value, dict) else None
    if paragraphs and isinstance(paragraphs, list) and all(isinstance(p, dict) and "qas" in p for p in paragraphs):
        for place, paragraph in enumerate(paragraphs, 1):
            row = {"title": value.get("title"), "text": paragraph.get("context"), **paragraph}
            yield Record(row, f"{where}, paragraph {place}")
    elif isinstance(value, list) and value and not all(isinstance(cell, dict) for cell in value):
        yield Record({str(place): cell for place, cell in enumerate(value)}, where)
    else:
        yield record


def _saved_dataset(folder: Path, warn: Warn) -> Iterator[Record]:
    datasets = import_extra("datasets", "data", "Reading a saved dataset")
    try:
        saved = datasets.load_from_disk(str(folder))
    except Exception as error:  # the library lets the errors of Arrow and JSON through
        raise InputError(f"Cannot read the dataset in {folder} ({first_line(error)}). Save it again.") from error
    return (Record(row, f"{folder}, row {place}") for place, row in enumerate(rows_of(saved, str(folder), warn), 1))


def _dataset_name(data: str | os.PathLike[str]) -> str | None:
    if not isinstance(data, str) or os.path.exists(data):  # noqa: PTH110 - Path.exists raises on long names
        return None
    return data if data.startswith(_DATASET) else _SHORT_NAMES.get(data)


def _existing(data: str | os.PathLike[str]) -> Path:
    name = os.path.expanduser(data)  # noqa: PTH111 - Path.expanduser raises on unknown users
    if name != str(STDIN) and not os.path.exists(name):  # noqa: PTH110
        raise InputError(
            f"The data {name[:200]!r} does not exist. Give a file, a folder, or hf:NAME for a Hugging Face "
            "dataset; in Python, pass texts as a list."
        )
    return Path(name)


def _files_in(folder: Path, warn: Warn) -> Iterator[Path]:
    """Data files in the order of their names, without listing more folders than are read."""
    found = False
    for root, folders, names in os.walk(folder):
        results = {name for name in folders if Path(root, name, LOCK).exists()}  # which were saved among the data
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in results)
        paths = [Path(root, name) for name in sorted(names) if not name.startswith((".", "~$"))]
        known = [path for path in paths if suffix_of(path) in TEXT_SUFFIXES + TABLE_SUFFIXES]
        if others := sorted(set(paths) - set(known)):
            warn(f"Passed over {len(others):,} file(s) of other types in {root}, such as {others[0].name}.")
        found = found or bool(known)
        yield from known
    if not found:
        raise InputError(f"{folder} holds no data files. These are read: {' '.join(TEXT_SUFFIXES + TABLE_SUFFIXES)}")


def _streamed(name: str) -> Iterator[Record]:
    datasets = import_extra("datasets", "data", "Streaming a dataset")
    path, subset, split = [*name.removeprefix(_DATASET).split(":"), "", ""][:3]
    count = 0
    try:
        for count, row in enumerate(
            datasets.load_dataset(path, subset or None, split=split or "train", streaming=True), 1
        ):
            yield Record(row, f"{name}, row {count}")
    except Exception as error:  # the library lets the errors of every format and file system through
        kind = PosbiasError if count else InputError
        raise kind(
            f"Cannot stream {name} ({first_line(error)}). Check the name (hf:NAME[:SUBSET[:SPLIT]]) and the connection."
        ) from error
