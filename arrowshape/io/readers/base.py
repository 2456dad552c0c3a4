"""What every source provides."""

from __future__ import annotations

import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import pyarrow as pa

from arrowshape.errors import TensorError
from arrowshape.support import batching

Format = Literal["parquet", "ipc file", "ipc stream", "npy", "npz", "images", "delta", "lance"]

SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc file",
    ".feather": "ipc file",
    ".ipc": "ipc file",
    ".arrows": "ipc stream",
    ".npy": "npy",
    ".npz": "npz",
}


class Budget(NamedTuple):
    """How large batches may be, given how wide their rows will become."""

    nbytes: int = batching.FILE_BYTES
    row_bytes: int = 0
    least_rows: int = 0
    """What a model wants at once. Smaller batches are joined until they have that many."""

    def rows(self, stored_bytes: int, stored_rows: int) -> int:
        return batching.rows_within(
            self.nbytes, stored_bytes // max(1, stored_rows), self.row_bytes
        )


class Source:
    """An open file. Opening reads metadata alone."""

    format: Format
    schema: pa.Schema
    left_behind: Sequence[str] = ()
    """What it holds besides the columns of `schema`."""

    def rows(self) -> int:
        raise NotImplementedError

    def row_bytes(self) -> int:
        """Estimate the size of a row, from metadata."""
        return 0

    def batches(self, budget: Budget, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Read in order."""
        raise NotImplementedError

    def runs(self, budget: Budget, columns: list[str] | None) -> Iterable[Iterator[pa.RecordBatch]]:
        """Give all the batches, in runs that must not be joined to each other."""
        return [self.batches(budget, columns)]

    def notes(self) -> Mapping[bytes, bytes]:
        """Give the metadata that the file holds beside its schema's."""
        return {}

    def label(self, row: int) -> str:
        """Say what identifies a row that has been read, besides its number."""
        return ""

    def is_cheap_to_start(self) -> bool:
        """Tell whether reading its first row costs little."""
        return True

    def prepare(self, keys: Sequence[str] | None, *, prefers_microseconds: bool = False) -> None:
        """Settle whatever of `schema` only the data can show, for these columns or for all.

        Microseconds hold any date, so they are the unit on which several files can agree.
        """


@contextmanager
def reading() -> Iterator[None]:
    """Blame the file for what its reader raises. Failures of the system stay as they are."""
    damage = (
        ValueError,
        EOFError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    )
    try:
        yield
    except (TensorError, MemoryError):
        raise
    except (pa.ArrowException, OSError, NotImplementedError, *damage) as error:
        if isinstance(error, OSError) and (error.errno is not None or "AWS Error" in str(error)):
            raise
        if isinstance(error, NotImplementedError) or "not supported" in str(error).lower():
            raise TensorError(
                f"The file uses something that is not supported ({error}). Save it again without."
            ) from error
        raise TensorError(
            f"The file cannot be read; it may be damaged or cut short ({error})."
        ) from error
