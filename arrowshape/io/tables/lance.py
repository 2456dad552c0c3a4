"""Lance tables, through pylance."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from arrowshape.columns import flat
from arrowshape.columns.rows import Rows
from arrowshape.errors import TensorError, import_extra, printable, quoted
from arrowshape.io.filesystem.access import Access
from arrowshape.io.filesystem.atomic import new_folder
from arrowshape.io.filesystem.locations import Location, local_location
from arrowshape.io.readers.base import Budget
from arrowshape.io.tables.base import (
    CommitMetadata,
    DataFile,
    Store,
    batch_reader,
    library_address,
    usual_row_bytes,
)
from arrowshape.io.tables.lance_patches import FRAGMENT_BYTES, LancePatcher, field_ids_of
from arrowshape.io.tables.patches import Patch


class LanceStore(Store):
    flavour = "lance"

    def __init__(self, table: Any, *, is_target: bool) -> None:
        self._lance = import_extra("lance", "lance")
        self._given = table
        if isinstance(table, Location):
            self.location, self.name = table.absolute(), str(table)
            self._uri, self._options = library_address(self.location)
        else:
            self._uri, self._options = table.uri, table.latest_storage_options()
            self.location, self.name = local_location(self._uri), printable(self._uri)
        with self._blamed("read"):
            if not isinstance(table, Location):
                version = table.latest_version if is_target else table.version
                self._dataset = table.checkout_version(version)
            elif (table / "_versions").is_dir():
                self._dataset = self._lance.dataset(self._uri, storage_options=self._options)
            else:
                return
        self.stored = pa.schema(map(_as_read, self._dataset.schema))
        self.version = self._dataset.version

    def count(self) -> int:
        return int(self._dataset.count_rows())

    def is_same_table(self, other: Store) -> bool:
        # A branch may have its main table's URI, but has commits of its own.
        return (
            isinstance(other, LanceStore)
            and self.stored is not None
            and self._place() == other._place()
            and self._commit_id(self.version) == other._commit_id(self.version)
        )

    def shares_its_folder_with(self, other: Store) -> bool:
        """Tell whether the two are branches of one table, or one is a branch of the other."""
        return (
            isinstance(other, LanceStore)
            and other.stored is not None
            and self._place().partition("/tree/")[0] == other._place().partition("/tree/")[0]
        )

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if {"`", "."} & set(name) or name in ("_rowid", "_rowaddr", "_rowoffset"):
                raise TensorError(
                    f"A Lance table cannot have a column {quoted(name)}: a name may hold no dot or "
                    "backtick, and Lance keeps some for itself. Rename it."
                )

    def read_sidecar(self, name: str, most_bytes: int | None = None) -> bytes:
        session = self._dataset.new_file_session()
        return bytes(session.read_range(name, 0, most_bytes or session.size(name)))

    def write_sidecar(self, name: str, data: memoryview) -> None:
        if self.location:
            (self.location / name).write(data)
            return
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "copy").write_bytes(data)
            self._dataset.new_file_session().upload_file(Path(folder, "copy"), name)

    def _place(self) -> str:
        local = self.location and self.location.on_disk()
        return Path(local.path).resolve().as_posix() if local else self._uri.rstrip("/")

    def _commit_id(self, version: object) -> object:
        try:
            transaction = self._dataset.read_transaction(version)
        except (OSError, ValueError):  # Its branch has no such version.
            return False
        return transaction and transaction.uuid

    def _reopened(self) -> Self:
        return type(self)(self._given, is_target=True)

    # Reading

    def _field_ids(self, columns: Sequence[str]) -> list[int]:
        fields = {field.name(): field for field in self._dataset.lance_schema.fields()}
        return [number for name in columns for number in field_ids_of(fields[name])]

    def _files(self, columns: Sequence[str]) -> Iterable[tuple[Any, object, object]]:
        """Files that hold only other columns are left out, so that another job may write those."""
        wanted = set(self._field_ids(columns))
        for fragment in self._dataset.get_fragments():
            metadata = fragment.metadata
            held = [(file.path, wanted.intersection(file.fields)) for file in metadata.files]
            data = [(path, sorted(fields)) for path, fields in held if fields]
            deletions = metadata.deletion_file
            yield (
                fragment,
                (metadata.id, data, repr(metadata.overlays)),
                deletions and (deletions.read_version, deletions.id, deletions.num_deleted_rows),
            )

    def _batches(
        self, handle: Any, columns: list[str], budget: Budget, **options: Any
    ) -> Iterable[pa.RecordBatch]:
        batches = handle.to_batches(
            columns={name: f"`{name.replace('`', '``')}`" for name in columns},
            batch_size=budget.rows(usual_row_bytes(map(self.schema.field, columns)), 1),
            batch_readahead=2,
            io_buffer_size=1 << 26,
            blob_handling="all_binary",
            **options,
        )
        for batch in batches:
            yield pa.record_batch([*map(_widened, batch.columns)], batch.schema.names)

    def _addressed_rows(
        self, fragment: Any, columns: Sequence[str], budget: Budget
    ) -> Iterator[tuple[pa.Table, pa.RecordBatch]]:
        """Give rows in their own types, with their `_rowaddr` and `_rowid`."""
        options = {"with_row_address": True, "with_row_id": self._dataset.has_stable_row_ids}
        for batch in self._batches(fragment, list(columns), budget, **options):
            yield self._in_own_types(batch, columns), batch.drop_columns(list(columns))

    # Writing

    def _append(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
        fragments = self._fragments(self._dataset, schema, tables, "append")
        self._commit(self._lance.LanceOperation.Append(fragments), {}, is_alone=False)

    def _overwrite(self, schema: pa.Schema, tables: Iterator[pa.Table], *, is_alone: bool) -> None:
        fragments = self._fragments(self._dataset, schema, tables, "overwrite")
        self._commit(self._lance.LanceOperation.Overwrite(schema, fragments), {}, is_alone=is_alone)

    def _create(
        self,
        schema: pa.Schema,
        tables: Iterator[pa.Table],
        *,
        access: Access,
        metadata: CommitMetadata,
    ) -> object:
        assert self.location is not None
        with new_folder(self.location, access) as folder:
            uri = folder.path if folder.is_local else self._uri
            fragments = self._fragments(uri, schema, tables, "create")
            if (folder / "_versions").is_dir():
                raise self._conflict()
            operation = self._lance.LanceOperation.Overwrite(schema, fragments)
            transaction = self._lance.Transaction(0, operation, transaction_properties=metadata())
            self._lance.LanceDataset.commit(
                uri, transaction, storage_options=self._options, max_retries=0
            )
        return 1

    def _apply(
        self,
        patch: Patch,
        files: Sequence[DataFile],
        schema: pa.Schema,
        access: Access,
        metadata: dict[str, str],
    ) -> object:
        patcher = LancePatcher(self._dataset, patch, schema, self._addressed_rows)
        touched = {file.handle.fragment_id for file in files if file.signature in patch.touched}
        self._commit(patcher.operation(touched), metadata, is_alone=True)
        return self._dataset.version + 1

    def _fragments(
        self, target: Any, schema: pa.Schema, tables: Iterator[pa.Table], mode: str
    ) -> Any:
        return self._lance.fragment.write_fragments(
            batch_reader(schema, tables),
            target,
            mode=mode,
            max_bytes_per_file=FRAGMENT_BYTES,
            storage_options=self._options,
        )

    def _commit(self, operation: Any, metadata: dict[str, str], *, is_alone: bool) -> None:
        """Lance may still put it on top of a commit that comes after this check.

        That is why `apply` looks at the number of the version that it made.
        """
        if is_alone and self._dataset.latest_version != self._dataset.version:
            raise self._conflict()
        transaction = self._lance.Transaction(
            self._dataset.version, operation, transaction_properties=metadata
        )
        options = {"max_retries": 0} if is_alone else {}
        self._lance.LanceDataset.commit(
            self._dataset, transaction, storage_options=self._options, **options
        )
        if not isinstance(self._given, Location):
            self._given.checkout_latest()


def _as_read(field: pa.Field) -> pa.Field:
    """Blobs are read as their bytes, and bfloat16, which Polars lacks, as float32."""
    if getattr(field.type, "extension_name", "").startswith("lance.blob"):
        return pa.field(field.name, pa.large_binary())
    return field.with_type(_widened(pa.nulls(0, field.type)).type)


def _widened(array: pa.Array) -> pa.Array:
    is_vector = pa.types.is_fixed_size_list(array.type)
    if getattr(array.type.value_type if is_vector else array.type, "extension_name", "") != (
        "lance.bfloat16"
    ):
        return array
    if is_vector:
        size = array.type.list_size
        rows = Rows(_widened(array.flatten()), size).spread(flat.valid(array))
        return rows.to_lists(pa.list_(pa.float32(), size))
    halves = array.storage.view(pa.uint16())
    return flat.from_bfloat16(flat.numbers(halves), flat.validity_buffer(halves))
