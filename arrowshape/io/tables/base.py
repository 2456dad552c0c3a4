"""What every store provides: to list its files, to read one, and to commit.

A `Store` is one version of a table, and never moves on to another. Callers give and get rows in
their own types. The subclasses see only the forms that `forms.py` chose for their store.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import pyarrow as pa

from arrowshape.columns.recognize import column_type, is_tensor_extension
from arrowshape.errors import TensorError
from arrowshape.io.filesystem.access import Access
from arrowshape.io.filesystem.locations import Location
from arrowshape.io.readers.base import Budget
from arrowshape.io.streams import ProducerError, write_in_background
from arrowshape.io.tables.agreement import MEANINGFUL_KEYS, meaning_of
from arrowshape.io.tables.forms import Flavour, as_schema, own_schema, stored_schema
from arrowshape.io.tables.patches import Patch
from arrowshape.support import batching
from arrowshape.types import value_types

BOOKKEEPING = "_arrowshape_"
"""How the names of our own columns start, and those of our files in a table's folder."""
DIGEST_PREFIXES = {1: f"{BOOKKEEPING}input_", 2: f"{BOOKKEEPING}digest_"}
"""Before a feature's name, they name its digest column in each version of the bookkeeping."""
ROW = f"{BOOKKEEPING}row"
"""Every table whose rows `refresh` wrote has this column, in any release."""

CommitMetadata: TypeAlias = Callable[[], dict[str, str]]
"""It is called once all rows are written, since it may count them."""


def signature_of(*values: object) -> bytes:
    """Hash plain values by their `repr`."""
    return hashlib.sha256(repr(values).encode()).digest()[:16]


class DataFile(NamedTuple):
    """A file of a table, or a Lance fragment, as seen through some of its columns."""

    handle: Any
    data_signature: bytes
    """While this stays the same, rows may be deleted or restored, but none changes."""
    signature: bytes
    """While this stays the same, so do its rows."""


class ColumnBounds(NamedTuple):
    """The least and the greatest value of a column in one file."""

    low: object
    high: object
    is_constant: bool
    """Whether every row has that one value, which may be null."""


class Store:
    flavour: ClassVar[Flavour]
    location: Location | None
    """Where our own file systems reach it, if they do."""
    name: str
    stored: pa.Schema | None = None
    """`None` if there is no table yet."""
    version: object = None

    def __init__(self, table: Any, *, is_target: bool) -> None:
        """Take a location or the library's object. A target is opened at its latest version."""
        raise NotImplementedError

    @cached_property
    def schema(self) -> pa.Schema:
        """The columns' own types."""
        return own_schema(self._existing())

    # Reading

    def count(self) -> int:
        raise NotImplementedError

    def files(self, columns: Sequence[str]) -> list[DataFile]:
        """List its files. A signature also covers which fields the names stand for."""
        if self.stored is None:
            return []
        with self._blamed("read"):
            types = [meaning_of(self.schema.field(name)) for name in columns]
            fields = signature_of(list(columns), types, self._field_ids(columns))
            return [
                DataFile(handle, signature_of(fields, data), signature_of(fields, data, deletions))
                for handle, data, deletions in self._files(columns)
            ]

    def partition_bounds(self, file: DataFile) -> Mapping[str, ColumnBounds]:
        """Say what the file's partition shows of its columns, in their stored types."""
        return {}

    def read(self, file: DataFile, columns: Sequence[str], budget: Budget) -> Iterator[pa.Table]:
        """Give a file's rows, in no promised order."""
        with self._blamed("read"):
            for batch in self._batches(file.handle, list(columns), budget):
                yield self._in_own_types(batch, columns)

    def is_same_table(self, other: Store) -> bool:
        """Tell whether the two are versions of one table."""
        raise NotImplementedError

    # Writing

    def check_names(self, names: Iterable[str]) -> None:
        """Refuse a name for a column that the store would not read back."""

    def append(self, tables: Iterable[pa.Table]) -> None:
        """Add rows to whatever the table holds by now."""
        schema = self._writable()
        with self._blamed("written"):
            write_in_background(partial(self._append, schema), _in_stored_types(tables, schema))

    def overwrite(self, schema: pa.Schema, tables: Iterable[pa.Table], *, is_alone: bool) -> None:
        """Replace the columns and the rows. With `is_alone`, another job's commit fails it."""
        stored = stored_schema(schema, self.flavour)
        with self._blamed("written"):
            write = partial(self._overwrite, stored, is_alone=is_alone)
            write_in_background(write, _in_stored_types(tables, stored))

    def create(
        self,
        schema: pa.Schema,
        tables: Iterable[pa.Table],
        access: Access,
        metadata: CommitMetadata,
    ) -> Self | None:
        """Make the table, unless another job has. Give its first version, as `apply` does."""
        stored = stored_schema(schema, self.flavour)
        with self._blamed("written"):
            write = partial(self._create, stored, access=access, metadata=metadata)
            version = write_in_background(write, _in_stored_types(tables, stored))
        return self._reopened_at(version)

    def apply(
        self, patch: Patch, files: Sequence[DataFile], access: Access, metadata: dict[str, str]
    ) -> Self | None:
        """Commit a patch of this version, whose files are `files`, or fail if another job has.

        Give the new version, if it is known to be just this one with the patch.
        """
        schema = self._stored_after(patch.after, patch.kept_columns)
        with self._blamed("written"):
            version = self._apply(patch, files, schema, access, metadata)
        return self._reopened_at(version)

    # A file of our own, which no reader of the table sees

    def read_sidecar(self, name: str, most_bytes: int | None = None) -> bytes:
        with self._sidecar(name).open() as file:
            return bytes(file.read(most_bytes))

    def write_sidecar(self, name: str, data: memoryview) -> None:
        self._sidecar(name).write(data)

    # What a subclass provides. Whatever commits gives the version that should now be the latest.

    def _field_ids(self, columns: Sequence[str]) -> object:
        raise NotImplementedError

    def _files(self, columns: Sequence[str]) -> Iterable[tuple[Any, object, object]]:
        """Give each file's handle, what identifies its data, and what identifies its deletions."""
        raise NotImplementedError

    def _batches(self, handle: Any, columns: list[str], budget: Budget) -> Iterable[pa.RecordBatch]:
        raise NotImplementedError

    def _append(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
        raise NotImplementedError

    def _overwrite(self, schema: pa.Schema, tables: Iterator[pa.Table], *, is_alone: bool) -> None:
        raise NotImplementedError

    def _create(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        access: Access,
        metadata: CommitMetadata,
    ) -> object:
        raise NotImplementedError

    def _apply(
        self,
        patch: Patch,
        files: Sequence[DataFile],
        schema: pa.Schema,
        access: Access,
        metadata: dict[str, str],
    ) -> object:
        raise NotImplementedError

    def _reopened(self) -> Self:
        raise NotImplementedError

    def _sidecar(self, name: str) -> Location:
        raise NotImplementedError

    def _writable(self) -> pa.Schema:
        """Give the schema in which its library takes rows."""
        return self._existing()

    # What subclasses share

    def _existing(self) -> pa.Schema:
        if self.stored is None:
            raise TensorError(f"There is no table at {self.name}. Check the path.")
        return self.stored

    def _in_own_types(self, rows: pa.RecordBatch | pa.Table, columns: Sequence[str]) -> pa.Table:
        wanted = pa.schema(self.schema.field(name) for name in columns)
        return as_schema(rows, self._existing(), wanted)

    def _patched_rows(
        self, patch: Patch, files: Iterable[DataFile], schema: pa.Schema
    ) -> Iterator[pa.Table]:
        """Give what is to replace these files, and then the added rows, in their stored types."""
        columns = patch.columns_to_read(patch.after.names)
        budget = Budget(batching.HEAVY_BYTES, patch.widest_update_bytes)
        for file in (file for file in files if file.signature not in patch.emptied):
            yield from _in_stored_types(patch.rewritten(self.read(file, columns, budget)), schema)
        yield from _in_stored_types(patch.added, schema)

    def _stored_after(self, schema: pa.Schema, kept: Collection[str]) -> pa.Schema:
        """A kept column stays as it is stored. One that is replaced keeps its comment."""
        present, fields = self._writable(), []
        for field in stored_schema(schema, self.flavour):
            if field.name in kept:
                field = present.field(field.name)
            elif field.name in present.names:
                remarks = {
                    key: value
                    for key, value in (present.field(field.name).metadata or {}).items()
                    if not key.startswith((*MEANINGFUL_KEYS, b"PARQUET:", b"delta.", b"lance"))
                }
                field = field.with_metadata(remarks | (field.metadata or {}))
            fields.append(field)
        return pa.schema(fields, present.metadata)

    def _reopened_at(self, version: object) -> Self | None:
        with suppress(TensorError, OSError):  # The commit stands, whatever happens here.
            if (latest := self._reopened()).version == version:
                return latest
        return None

    def _conflict(self) -> TensorError:
        return TensorError(f"Another job wrote {self.name} meanwhile. Run this one again.")

    @contextmanager
    def _blamed(self, done: str) -> Iterator[None]:
        """Turn an error of the store's library into one that names the table."""
        try:
            yield
        except ProducerError as wrapper:
            raise wrapper.error from wrapper.error.__cause__
        except (TensorError, MemoryError):
            raise
        except Exception as error:  # Each store has exceptions of its own.
            if isinstance(error, OSError) and error.errno:
                raise
            problem = f"{self.name} cannot be {done} ({str(error).strip()})."
            if done == "written":
                problem += " If another job wrote to it meanwhile, run this one again."
            raise TensorError(problem) from None


def _in_stored_types(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    return (as_schema(table, table.schema, schema) for table in tables if len(table))


def visible(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field for field in schema if not field.name.startswith(BOOKKEEPING))


def usual_row_bytes(fields: Iterable[pa.Field]) -> int:
    """Guess from the types, for sizing batches."""

    def size(kind: pa.DataType) -> int:
        if is_tensor_extension(getattr(kind, "extension_name", None)):
            column = column_type(kind)
            return batching.UNSIZED_ROW_BYTES if column.is_variable else column.row_bytes
        inner = sum(size(kind.field(number).type) for number in range(kind.num_fields))
        if value_types.is_list(kind):
            return int(inner * getattr(kind, "list_size", 256))
        return inner or (batching.UNSIZED_ROW_BYTES // 8 if kind == pa.large_binary() else 16)

    return sum(size(field.type) for field in fields)


def batch_reader(schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in tables for batch in table.to_batches())
    )


_S3_OPTIONS = {
    "access_key": "aws_access_key_id",
    "secret_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
    "region": "aws_region",
}


def library_address(location: Location) -> tuple[str, dict[str, str] | None]:
    """Give a path or a URI, and the storage options.

    A URI goes as it was typed, since pyarrow's path lacks parts of it, such as an Azure account.
    Only S3's keys and options are spelled otherwise than in pyarrow's URIs.
    """
    if location.is_local:
        return location.absolute().path, None
    if location.filesystem.type_name != "s3":
        return location.uri, None
    given = location.filesystem.__reduce__()[1][0]  # It has no attributes for these.
    options = {theirs: given[ours] for ours, theirs in _S3_OPTIONS.items() if given.get(ours)}
    if endpoint := given.get("endpoint_override"):
        url = endpoint if "://" in endpoint else f"{given['scheme']}://{endpoint}"
        options |= {"aws_endpoint": url, "allow_http": str(url.startswith("http:")).lower()}
    return location.scheme + location.path, options
