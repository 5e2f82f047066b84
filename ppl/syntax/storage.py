"""Files to text and back: gzip, a limit on size, and writes that never leave half a file."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from ppl.core.errors import DataError, ParseError

if TYPE_CHECKING:
    from pathlib import Path

MOST_BYTES = 2**28


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The contents, unpacked if they are gzipped. Browsers unpack downloads and keep the name."""
    try:
        with open(os.fspath(path), "rb", buffering=0) as file:
            content = _within_limit(file)
    except OSError as error:
        raise DataError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from error
    return _unpacked(content) if content.startswith(b"\x1f\x8b") else content


def _unpacked(content: bytes) -> bytes:
    import gzip
    import zlib

    try:
        return _within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ParseError(f"The gzip data is damaged or cut short ({error}). Fetch the file again.") from None


def _within_limit(stream: io.RawIOBase | io.BufferedIOBase) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(2**16):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MOST_BYTES:
            raise ParseError(f"The file holds more than {MOST_BYTES >> 20} MiB, which is the limit.")
    return b"".join(chunks)


def decode(content: bytes) -> str:
    """UTF-8 text with plain newlines. Other bytes are kept apart, and matter only if a name holds them."""
    if b"\0" in content:
        raise ParseError(
            "The file is not UTF-8 text: it may be UTF-16 or binary. Save it as UTF-8.", None, 1, 1
        )
    text = content.decode("utf-8", "surrogateescape").removeprefix("\ufeff")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Replace the file in one step, gzipped if its name ends in .gz."""
    content = "".join(f"{line}\n" for line in lines).encode()
    if path.suffix.lower() == ".gz":
        import gzip

        content = gzip.compress(content, 6, mtime=0)
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, once it is whole and on the disk."""
    target = path.resolve()  # a link keeps pointing at the new contents
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()
