"""From the bytes of a file to its text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import zstandard

from posbias.errors import InputError, first_line

Warn: TypeAlias = Callable[[str], None]

STDIN = Path("-")
RECORD_LIMIT = 64_000_000
"""Characters in one line, row or JSON value."""

_PIECE = 1 << 20
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")


def shown(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def suffix_of(path: Path) -> str:
    """The lower-case extension, under that of any compression."""
    return Path(re.sub(r"\.(gz|gzip|zst|zstd)$", "", path.name.lower())).suffix


def too_long(where: str) -> InputError:
    return InputError(f"{where}: a record is over the limit of {RECORD_LIMIT:,} characters. Split it.")


def pieces(path: Path, warn: Warn) -> Iterator[str]:
    """The text of a file as lines that end in `\\n`. A very long line comes in several pieces."""
    line, seen_utf8, seen_legacy = 1, False, False
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            text = _decoded(_decompressed(raw))
            stack.callback(text.detach)  # standard input is not ours to close
            while piece := text.readline(_PIECE):
                if "\0" in piece:
                    raise InputError(f"{shown(path)}, line {line}: this is binary data. Give a text file.")
                if not piece.isascii():
                    seen_utf8 = seen_utf8 or bool(_DECODED.search(piece))
                    if _UNDECODED.search(piece):
                        piece = _as_legacy(piece, f"{shown(path)}, line {line}", mixed=seen_utf8)
                        if not seen_legacy:
                            warn(f"{shown(path)} is not UTF-8, and is read as Windows-1252.")
                        seen_legacy = True
                yield piece.removeprefix("\ufeff")
                line += piece.endswith("\n")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError, UnicodeError) as error:
        raise InputError(
            f"{shown(path)} is damaged near line {line} ({first_line(error)}). Copy or export it again."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {shown(path)}: {error.strerror}. Check the path.") from error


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


class _Stream(io.RawIOBase):
    """Chunks of bytes as a file, so that the first can be looked at without seeking."""

    def __init__(self, chunks: Iterator[bytes], first: bytes) -> None:
        self._chunks, self._held = chunks, memoryview(first)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._held:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._held = memoryview(chunk)
        size = min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


def _peeked(file: Any) -> tuple[bytes, Any]:
    head = file.read(4096)
    return head, io.BufferedReader(_Stream(iter(lambda: file.read(1 << 16), b""), head))


def _decompressed(file: Any) -> Any:
    head, file = _peeked(file)
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    return io.BufferedReader(_Stream(_unzstd(file), b"")) if head.startswith(b"\x28\xb5\x2f\xfd") else file


def _unzstd(file: Any) -> Iterator[bytes]:
    # The library's stream reader takes a cut-off file for a short one. Small reads bound what each expands to.
    frame = zstandard.ZstdDecompressor().decompressobj()
    while data := (frame.eof and frame.unused_data) or file.read(1024):
        if frame.eof:
            frame = zstandard.ZstdDecompressor().decompressobj()
        yield frame.decompress(data)
    if not frame.eof:
        raise EOFError("the compressed data ends early")


def _decoded(file: Any) -> io.TextIOWrapper:
    head, file = _peeked(file)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None)
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if encoding is None and max(even, odd) > max(len(head) / 8, 8 * min(even, odd)):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    return io.TextIOWrapper(file, encoding or "utf-8", errors="strict" if encoding else "surrogateescape")


def _as_legacy(piece: str, where: str, *, mixed: bool) -> str:
    """A line that is not UTF-8, as Windows-1252 if it looks like Western text."""
    data = piece.encode(errors="surrogateescape")
    if not mixed and not re.search(b"[\x80-\xff]{5}|[\x81\x8d\x8f\x90\x9d]", data):
        return data.decode("cp1252")
    from charset_normalizer import from_bytes

    guess = from_bytes(data).best()
    hint = f" (it may be {guess.encoding})" if guess else ""
    raise InputError(f"{where}: the text is neither UTF-8 nor Windows-1252{hint}. Save the file as UTF-8.")
