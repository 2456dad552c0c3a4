"""What every store provides: to list its parts, to read one, and to commit."""

from __future__ import annotations

import queue
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from arrowshape.columns.recognize import column_type, is_tensor_extension
from arrowshape.errors import TensorError
from arrowshape.io.access import Access
from arrowshape.io.atomic import remove_leftover_folders, temporary_beside
from arrowshape.io.locations import Location
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.forms import Flavour, as_schema, own_field, own_schema, stored_schema
from arrowshape.support import batching, threads
from arrowshape.types import value_types

BOOKKEEPING = "_arrowshape_"
"""How the names of our own columns start."""
NOTE = "arrowshape.receipt"


class Part(NamedTuple):
    """Rows that a commit can keep or drop together: a file, or a fragment."""

    handle: Any
    stamp: object
    """Plain values that change whenever its rows do."""


class Store:
    """One version of a table."""

    flavour: ClassVar[Flavour]
    location: Location | None
    """Where our own file systems reach it, if they do."""
    name: str
    stored: pa.Schema | None = None
    """`None` if there is no table yet."""
    version: object = None

    @property
    def schema(self) -> pa.Schema:
        if self.stored is None:
            raise TensorError(f"There is no table at {self.name}. Check the path.")
        return own_schema(self.stored)

    def note(self) -> str | None:
        """Give what we noted on this version, if it is ours."""
        raise NotImplementedError

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def droppable_parts(self) -> list[Part]:
        """Give the parts as `commit` can drop them."""
        return self.parts()

    def count(self) -> int:
        raise NotImplementedError

    def read(self, part: Part, columns: Sequence[str], budget: Budget) -> Iterator[pa.Table]:
        """Give a part's rows in their own types, and always in the same order."""
        assert self.stored is not None
        wanted = pa.schema(own_field(self.stored.field(name)) for name in columns)
        with self._blamed("read"):
            for batch in self._batches(part, list(columns), budget):
                yield as_schema(batch, self.stored, wanted)

    def commit(
        self,
        schema: pa.Schema,
        tables: Iterable[pa.Table],
        dropped: Sequence[Part] | None,
        note: str | None = None,
        access: Access | None = None,
    ) -> None:
        """Add rows, and drop some parts or, with `None`, all of them and the schema too.

        With a `note`, it fails if anyone else has committed since this version.
        """
        stored = stored_schema(schema, self.flavour) if dropped is None else self._writable()
        rows = (as_schema(each, each.schema, stored) for each in tables if len(each))
        with self._blamed("written"):
            fed(
                partial(
                    self._commit, stored, dropped=dropped, note=note, access=access or Access()
                ),
                rows,
            )

    def _writable(self) -> pa.Schema:
        assert self.stored is not None
        return self.stored

    def _batches(self, part: Part, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        raise NotImplementedError

    def _commit(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        dropped: Sequence[Part] | None,
        note: str | None,
        access: Access,
    ) -> None:
        raise NotImplementedError

    def _rows_within(
        self, budget: Budget, columns: Sequence[str], stored_row_bytes: int = 0
    ) -> int:
        """For a store that counts its batches in rows."""
        return budget.rows(
            max(stored_row_bytes, usual_row_bytes(self.schema.field(name) for name in columns)), 1
        )

    @contextmanager
    def _blamed(self, done: str) -> Iterator[None]:
        try:
            yield
        except _Producing as wrapper:
            raise wrapper.error from wrapper.error.__cause__
        except (TensorError, MemoryError):
            raise
        except Exception as error:  # Each store has exceptions of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            fix = (
                " It is as it was. If another job wrote to it meanwhile, run this one again."
                if done == "written"
                else ""
            )
            raise TensorError(
                f"{self.name} cannot be {done} ({str(error).strip()}).{fix}"
            ) from None


def usual_row_bytes(fields: Iterable[pa.Field]) -> int:
    """Guess from the types, for sizing batches."""

    def size(kind: pa.DataType) -> int:
        if is_tensor_extension(getattr(kind, "extension_name", None)):
            column = column_type(kind)
            return batching.UNSIZED_ROW_BYTES if column.is_variable else column.row_bytes
        inner = sum(size(kind.field(at).type) for at in range(kind.num_fields))
        if value_types.is_list(kind):
            return int(inner * getattr(kind, "list_size", 256))
        return inner or (batching.UNSIZED_ROW_BYTES // 8 if kind == pa.large_binary() else 16)

    return sum(size(field.type) for field in fields)


def is_noise(name: str) -> bool:
    """Tell a column of digests, on which a dictionary and statistics are wasted."""
    return name.startswith(BOOKKEEPING) and not name.startswith(f"{BOOKKEEPING}source")


def batch_reader(schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(
        schema, (batch for each in tables for batch in each.to_batches())
    )


@contextmanager
def new_folder(target: Location, access: Access) -> Iterator[str]:
    """Make a table on a disk beside its place, so that it appears whole or not at all."""
    remove_leftover_folders(target)
    temporary = Path(temporary_beside(target).path)
    temporary.mkdir(0o777 & access.mode | 0o700, parents=True)
    access.restrict(temporary)
    (mark := temporary / temporary.name).touch()
    try:
        yield str(temporary)
        try:
            mark.unlink()  # If it is gone, so are the table's first files.
        except FileNotFoundError:
            raise TensorError(f"Another job is making {target}. Run this one again.") from None
        if Path(target.path).is_dir() and any(Path(target.path).iterdir()):
            raise TensorError(f"Another job made {target} meanwhile. Run this one again.")
        temporary.replace(target.path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def storage_options(location: Location) -> dict[str, str] | None:
    """Spell an S3 URI's keys and options as Delta and Lance want them."""
    if location.is_local or location.filesystem.type_name != "s3":
        return None
    given = location.filesystem.__reduce__()[1][0]
    names = {
        "access_key": "access_key_id",
        "secret_key": "secret_access_key",
        "session_token": "session_token",
        "region": "region",
    }
    options = {f"aws_{theirs}": given[ours] for ours, theirs in names.items() if given.get(ours)}
    if endpoint := given.get("endpoint_override"):
        options["aws_endpoint"] = (
            endpoint if "://" in endpoint else f"{given['scheme']}://{endpoint}"
        )
        options["allow_http"] = str(options["aws_endpoint"].startswith("http:")).lower()
    return options


class _Producing(Exception):
    """An error in making the rows, which is not the store's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def fed(consume: Callable[[Iterator[pa.Table]], None], tables: Iterable[pa.Table]) -> None:
    """Make tables on this thread, where Ctrl-C arrives, while a store writes them on another."""
    waiting: queue.Queue[pa.Table | BaseException | None] = queue.Queue(1)

    def taken() -> Iterator[pa.Table]:
        while (item := waiting.get()) is not None:
            if isinstance(item, BaseException):
                raise RuntimeError("the rows stopped coming")
            yield item

    def put(item: pa.Table | BaseException | None) -> None:
        while not writing.done():
            with suppress(queue.Full):
                return waiting.put(item, timeout=threads.CHECK_SECONDS)
        return None

    writing = threads.submit(lambda: consume(taken()), None)
    try:
        for table in tables:
            put(table)
            if writing.done():
                break
    except BaseException as error:
        put(error)
        threads.abandon([writing])
        raise _Producing(error) if isinstance(error, Exception) else error from None
    put(None)
    threads.awaited(writing)
