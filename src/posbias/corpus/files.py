"""From the bytes of a file to its lines. `xopen` undoes any compression, and `chardet` names the encoding."""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeAlias

from posbias.errors import InputError, brief, first_line

Warn: TypeAlias = Callable[[str], None]

STDIN = Path("-")
RECORD_LIMIT = 64_000_000
"""Characters in one line, row or JSON value."""

_BLOCK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Reading:
    """How to read some data, and whom to tell of any guess."""

    warn: Warn
    encoding: str | None = None
    columns: Collection[str] = ()
    """Names by which a header row is known."""
    most_text: int = RECORD_LIMIT
    """A plain text is cut near this many characters."""


def check_encoding(name: str | None) -> str | None:
    try:
        return name if name is None else io.TextIOWrapper(io.BytesIO(), name).encoding
    except (LookupError, TypeError, ValueError):
        raise InputError(f"--encoding must name an encoding, such as utf-8 or cp1250, not {brief(name)}.") from None


def shown(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def suffix_of(path: Path) -> str:
    """The lower-case extension, under that of any compression."""
    return Path(re.sub(r"\.(gz|gzip|zst|zstd|bz2|xz)$", "", path.name.lower())).suffix


def too_long(where: str) -> InputError:
    return InputError(f"{where}: a record is over the limit of {RECORD_LIMIT:,} characters. Split it.")


def pieces(path: Path, warn: Warn, encoding: str | None = None) -> Iterator[str]:
    """The text of a file as lines that end in `\\n`. A long line comes in several pieces."""
    from xopen import xopen

    name, line, at_start = shown(path), 1, True
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with ExitStack() as stack:
        try:
            # By descriptor, the file has no name, so its content tells the compression and not its extension.
            raw = (
                sys.stdin.buffer if path == STDIN else stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
            )
        except FileNotFoundError:
            raise InputError(f"{path} does not exist. Check the path.") from None
        except OSError as error:
            raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
        try:
            for block in chain(_decoded(xopen(raw, "rb", threads=0), name, warn, encoding), [None]):
                for piece in io.StringIO(newlines.decode(block or "", final=block is None), newline="\n"):
                    if "\0" in piece:
                        raise InputError(f"{name}, line {line}: this is binary data. Give a text file.")
                    if not piece.isascii() and _UNDECODED.search(piece):
                        raise UnicodeError
                    yield piece.removeprefix("\ufeff") if at_start else piece
                    line += (at_start := piece.endswith("\n"))
        except UnicodeError:
            raise InputError(
                f"{name}, line {line}: this is not text in {encoding or 'the encoding of the lines before it'}. "
                "Save the file as UTF-8, or for --data name its encoding with --encoding."
            ) from None
        except InputError:
            raise
        except Exception as error:  # each compression library has an error class of its own
            raise InputError(
                f"{name} is damaged near line {line} ({first_line(error)}). Copy or export it again."
            ) from error


def _decoded(file: BinaryIO, name: str, warn: Warn, encoding: str | None) -> Iterator[str]:
    """Blocks of text. The encoding is asked for at the first block that needs one, however late that comes."""
    blocks = iter(partial(file.read, _BLOCK), b"")
    first = next(blocks, b"")
    while encoding is None and first.isascii() and b"\0" not in first:
        if not first:
            return
        yield first.decode("ascii")
        first = next(blocks, b"")
    first += file.readline(_BLOCK)  # so that the last character is whole
    yield from codecs.iterdecode(chain([first], blocks), encoding or _guess(first, name, warn), "surrogateescape")


def _guess(sample: bytes, name: str, warn: Warn) -> str:
    import chardet

    found = chardet.detect(sample)
    encoding = found["encoding"] or "utf-8"
    if not encoding.lower().startswith("utf-8") and found["confidence"] < 1:  # a byte-order mark is no guess
        warn(f"{name} is not UTF-8, and is read as {encoding}. If that is wrong, pass --encoding.")
    return encoding


def whole_lines(parts: Iterator[str], name: str) -> Iterator[str]:
    """`pieces` joined into lines."""
    held: list[str] = []
    count = size = 0
    for piece in parts:
        held.append(piece)
        size += len(piece)
        if size > RECORD_LIMIT:
            raise too_long(f"{name}, line {count + 1}")
        if piece.endswith("\n"):
            yield "".join(held)
            held, count, size = [], count + 1, 0
    if held:
        yield "".join(held)


def leading_text(parts: Iterator[str], most: int) -> str:
    """`pieces` joined until they pass `most` characters."""
    text = io.StringIO()
    for piece in parts:
        text.write(piece)
        if text.tell() > most:
            break
    return text.getvalue()


def read_small(path: Path, warn: Warn, most: int) -> str:
    """The whole text of a settings file of at most `most` characters."""
    text = leading_text(pieces(path, warn), most)
    if len(text) > most:
        raise InputError(f"{shown(path)} is over the limit of {most:,} characters. Is it the right file?")
    return text
