"""Read and edit a table with its own library, as another job or a person would.

Each editor works on plain pyarrow tables that have the key `id`, and never uses arrowshape.
"""

import os
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.io.tables import table_at


def without(rows, ids):
    return rows.filter(pc.invert(pc.is_in(rows["id"], pa.array(ids, rows["id"].type))))


class Editor:
    """What a store has no operation for is done by writing the table again."""

    def __init__(self, kind, name, random):
        self.kind, self.name, self.random = kind, name, random
        self.path = f"{name}.{kind}"

    def given(self):
        """Give the table as `refresh` takes it."""
        return table_at(self.kind, self.name)

    def exists(self):
        return Path(self.path).exists()

    def append(self, rows):
        held = self.read()
        self.write(pa.concat_tables([held, rows.cast(held.schema)]))

    def delete(self, ids):
        self.write(without(self.read(), ids))

    def upsert(self, rows):
        self.delete(rows["id"].to_pylist())
        self.append(rows)

    def swap(self, first, second):
        held, names = self.read(), {first: second, second: first}
        self.write(held.rename_columns(names).select(held.column_names))

    def drop(self, column):
        self.write(self.read().drop_columns([column]))

    def compact(self):
        self.write(self.read())

    def roll_back(self):
        pass

    def configure(self):
        """Turn on something that changes how the store reads or writes."""


class ParquetEditor(Editor):
    def read(self):
        return pq.read_table(self.path)

    def write(self, rows):
        pq.write_table(rows, "unfinished")
        Path("unfinished").replace(self.path)


class FrameEditor(Editor):
    def exists(self):
        return True

    def given(self):
        return self._rows

    def read(self):
        return self._rows

    def write(self, rows):
        self._rows = rows


class FolderEditor(Editor):
    """Files whose rows stay the same are left alone, or only touched."""

    _files = 3

    def given(self):
        return self.path

    def read(self):
        return pa.concat_tables(map(pq.read_table, sorted(Path(self.path).iterdir())))

    def write(self, rows):
        Path(self.path).mkdir(exist_ok=True)
        for number in range(4):
            file = Path(self.path, f"{number}.parquet")
            own = rows.filter([key % self._files == number for key in rows["id"].to_pylist()])
            if not len(own):
                file.unlink(missing_ok=True)
            elif not file.exists() or not pq.read_table(file).equals(own.sort_by("id")):
                pq.write_table(own.sort_by("id"), "unfinished")
                Path("unfinished").replace(file)
            elif self.random.random() < 0.2:
                os.utime(file)

    def compact(self):
        self._files = self.random.randint(1, 4)
        super().compact()


class DeltaEditor(Editor):
    def _table(self):
        import deltalake

        return deltalake.DeltaTable(self.path)

    def read(self):
        return pa.table(self._table().scan()).cast(pa.schema(self._table().schema().to_arrow()))

    def write(self, rows):
        import deltalake

        deltalake.write_deltalake(self.path, rows, mode="overwrite", schema_mode="overwrite")

    def append(self, rows):
        import deltalake

        deltalake.write_deltalake(self.path, rows, mode="append")

    def delete(self, ids):
        self._table().delete(" OR ".join(f"id = {key}" for key in ids))

    def compact(self):
        self._table().optimize.compact()

    def roll_back(self):
        if version := self._table().version():
            earlier = self.random.randrange(max(0, version - 4), version)
            self._table().restore(earlier, protocol_downgrade_allowed=False)

    def configure(self):
        name = self.random.choice(["enableDeletionVectors", "enableChangeDataFeed"])
        self._table().alter.set_table_properties({f"delta.{name}": "true"})


class LanceEditor(Editor):
    def _table(self):
        import lance

        return lance.dataset(self.path)

    def read(self):
        self._table().validate()
        return self._table().to_table()

    def write(self, rows):
        import lance

        options = {"max_rows_per_file": 5, "enable_stable_row_ids": self.random.random() < 0.5}
        lance.write_dataset(rows, self.path, mode="overwrite", **options)

    def append(self, rows):
        self._table().insert(rows)

    def delete(self, ids):
        self._table().delete(" OR ".join(f"id = {key}" for key in ids))

    def upsert(self, rows):
        merge = self._table().merge_insert("id").when_matched_update_all()
        merge.when_not_matched_insert_all().execute(rows)

    def swap(self, first, second):
        for old, new in ((first, "between"), (second, first), ("between", second)):
            self._table().alter_columns({"path": old, "name": new})

    def drop(self, column):
        self._table().drop_columns([column])

    def compact(self):
        self._table().optimize.compact_files()

    def roll_back(self):
        if (version := self._table().version) > 1:
            earlier = self._table().checkout_version(
                self.random.randrange(max(1, version - 4), version)
            )
            if "between" not in earlier.schema.names:
                earlier.restore()

    def configure(self):
        self._table().create_scalar_index("id", "BTREE")


class IcebergEditor(Editor):
    def exists(self):
        return "id" in self.given().schema().column_names

    def read(self):
        return self.given().scan().to_arrow()

    def write(self, rows):
        if not self.exists():
            with self.given().update_schema() as update:
                update.union_by_name(rows.schema).delete_column("unused")
        self.given().overwrite(rows)

    def append(self, rows):
        self.given().append(rows)

    def delete(self, ids):
        from pyiceberg.expressions import In

        self.given().delete(In("id", ids))

    def swap(self, first, second):
        for old, new in ((first, "between"), (second, first), ("between", second)):
            self.given().update_schema().rename_column(old, new).commit()

    def drop(self, column):
        self.given().update_schema().delete_column(column).commit()

    def roll_back(self):
        table = self.given()
        with suppress(AttributeError):  # It has no snapshot yet.
            if parent := table.current_snapshot().parent_snapshot_id:
                table.manage_snapshots().rollback_to_snapshot(parent).commit()


def editor_for(kind, name, random):
    editors = {
        "parquet": ParquetEditor,
        "frame": FrameEditor,
        "folder": FolderEditor,
        "delta": DeltaEditor,
        "lance": LanceEditor,
        "iceberg": IcebergEditor,
    }
    return editors[kind](kind, name, random)
