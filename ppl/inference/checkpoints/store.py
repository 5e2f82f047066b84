"""The checkpoint file: records in SQLite. Each write is a transaction, so none can harm an earlier one."""

import json
import sqlite3
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ppl.core.errors import DataError
from ppl.results.packing import Packer, unpack

FORMAT = 1
_APPLICATION = int.from_bytes(b"ppl!")
_HEADER = "header"
_RECORD, _TRANSPOSED = "ppl: record", "ppl: transposed"
_PIECE_BYTES = 2**28  # SQLite holds no value of a gigabyte
LEAST_SECONDS = 0.5  # between writes
MOST_SHARE = 0.05  # of the time, for writing


class Store:
    """Records gather in memory and are written together. There is no file until there is a record.

    Every key starts with the `edition`, so the records of another are neither read nor overwritten.
    """

    def __init__(self, path: Path, edition: str = "") -> None:
        self.path, self.edition, self.is_used = path, edition, False
        self.header: dict[str, Any] = {}
        self._pending: dict[str, Any] = {}
        self._lock, self._due, self._is_closed = threading.RLock(), 0.0, False
        self._keys = self._read_keys() if path.exists() else set()
        if any(key.startswith(edition) for key in self._keys):
            self.header = self._read(edition + _HEADER)

    @property
    def is_of_another_edition(self) -> bool:
        return bool(self._keys) and self.edition + _HEADER not in self._keys

    def agree(self, what: str, value: Any) -> None:
        """Note the value in the header, unless that has another."""
        if self.header.setdefault(what, value) != value:
            raise DataError(
                f"The checkpoint {str(self.path)!r} is of a run with a different {what}. Repeat that run's "
                "call to resume it, or name another file to start afresh."
            )

    def get(self, key: str) -> Any:
        """What an earlier run left under the key, if anything."""
        self.is_used = True
        with self._lock:
            return self._read(self.edition + key) if self.edition + key in self._keys else None

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            if not self._is_closed:  # a job may outlast an interrupted run
                self._pending[self.edition + key] = value
                if time.monotonic() >= self._due:
                    self._write()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._pending:
                self._write()

    def _read_keys(self) -> set[str]:
        with self._reading() as database:
            (application,), (version,) = (
                database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
            )
            if not self.path.stat().st_size:  # as it is once an unfinished first write has been undone
                return set()
            if application != _APPLICATION:
                raise sqlite3.DatabaseError("another program wrote it")
            if version != FORMAT:
                raise DataError(
                    f"The checkpoint {str(self.path)!r} has format {version}, and this version of ppl reads "
                    f"{FORMAT}. Resume with the version that wrote it, or name another file."
                )
            return {key for (key,) in database.execute("SELECT key FROM records")}

    def _read(self, key: str) -> Any:
        with self._reading() as database:
            query = "SELECT CAST(piece AS BLOB) FROM records WHERE key = ? ORDER BY number"
            record = b"".join(piece or b"" for (piece,) in database.execute(query, [key]))
            if _checksum(key, memoryview(record)[4:]) != record[:4]:
                raise sqlite3.DatabaseError("a record fails its checksum")
            end = record.index(b"\n", 4)
            return _restored(unpack(json.loads(record[4:end]), np.frombuffer(record, np.uint8)[end + 1 :]))

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as database:
                yield database
        except (sqlite3.Error, LookupError, TypeError, ValueError) as error:
            raise DataError(
                f"{str(self.path)!r} cannot be read as a checkpoint of ppl: {error}. Name another file, or "
                "delete this one if it is a damaged checkpoint."
            ) from error

    def _write(self) -> None:
        began = time.monotonic()
        try:
            with closing(sqlite3.connect(self.path, isolation_level=None)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {FORMAT}")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS records (key, number, piece, UNIQUE (key, number))"
                )
                for key, value in {self.edition + _HEADER: self.header, **self._pending}.items():
                    database.execute("DELETE FROM records WHERE key = ?", [key])
                    database.executemany("INSERT INTO records VALUES (?, ?, ?)", _rows(key, value))
        except sqlite3.Error as error:
            raise DataError(
                f"The checkpoint {str(self.path)!r} cannot be written: {error}. What it held is intact, so "
                "make room or allow writing, and repeat the call."
            ) from error
        self._pending.clear()
        self._due = began + max(LEAST_SECONDS, (time.monotonic() - began) / MOST_SHARE)


def _rows(key: str, value: Any) -> Iterator[tuple[str, int, memoryview]]:
    packer = _RecordPacker()
    body = json.dumps(packer.pack(value)).encode() + b"\n" + packer.buffer
    record = memoryview(_checksum(key, body) + body)
    for number, start in enumerate(range(0, len(record), _PIECE_BYTES)):
        yield key, number, record[start : start + _PIECE_BYTES]


def _checksum(key: str, body: bytes | memoryview) -> bytes:
    return zlib.crc32(body, zlib.crc32(key.encode())).to_bytes(4)


class _RecordPacker(Packer):
    """Keeps named tuples, and which way arrays lie in memory, since BLAS rounds each way differently."""

    def pack(self, value: Any) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            value = {_RECORD: [type(value).__module__, type(value).__name__, *value]}
        elif isinstance(value, np.ndarray) and value.ndim == 2 and 0 < value.strides[0] < value.strides[1]:
            value = {_TRANSPOSED: value.T}
        return super().pack(value)


def _restored(value: Any) -> Any:
    """Named tuples are filled without calling anything of theirs, and nothing is imported."""
    if isinstance(value, list | tuple):
        return type(value)(map(_restored, value))
    if not isinstance(value, dict):
        return value
    if _TRANSPOSED in value:
        return value[_TRANSPOSED].T
    if _RECORD in value:
        module, name, *fields = value[_RECORD]
        return tuple.__new__(vars(sys.modules[module])[name], _restored(fields))
    return {key: _restored(item) for key, item in value.items()}
