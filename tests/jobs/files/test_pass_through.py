"""A backfill changes nothing but the columns that it is asked to."""

import datetime
import decimal
import json
import stat

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import arrowshape as ash
from tests.helpers import as_lists, images, pixels, posix

FLIP = {"t": ash.Pipeline().flip(0)}
LONG = 12_000
WIDE = ash.from_numpy(np.zeros((LONG, 2000), "uint8"))
"""Enough for several batches."""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewritten(columns, pipelines=FLIP, **options):
    pq.write_table(pa.table(columns), "in.parquet", **options)
    ash.transform_file("in.parquet", "out.parquet", pipelines)
    return pq.read_metadata("out.parquet")


@pytest.mark.parametrize(
    ("values", "unit"),
    [
        ([datetime.datetime(1, 1, 1, 3), datetime.datetime(9999, 12, 31)], "us"),
        ([1, 10**18 + 1], "ns"),
    ],
)
def test_int96_timestamps(values, unit):
    times = pa.array(values, pa.timestamp(unit))
    columns = {"t": images()[:2], "at": times, "listed": pa.ListArray.from_arrays([0, 0, 2], times)}
    assert (
        rewritten(columns, use_deprecated_int96_timestamps=True).schema.column(1).physical_type
        == "INT96"
    )
    result = pq.ParquetFile("out.parquet", coerce_int96_timestamp_unit=unit).read()
    assert result["at"].equals(pa.chunked_array([times]))
    assert result["listed"].chunk(0).flatten().equals(times)


def test_timestamps_that_no_unit_holds_are_refused():
    times = {
        "far": pa.array([datetime.datetime(9999, 1, 1)]),
        "fine": pa.array([1], pa.timestamp("ns")),
    }
    with pytest.raises(ash.TensorError, match="'far'.*'fine'"):
        rewritten({"t": images()[:1], **times}, use_deprecated_int96_timestamps=True)


def test_codecs_logical_types_filters_and_the_order_that_still_holds():
    columns = {
        "id": range(5),
        "t": images(),
        "price": [decimal.Decimal("1.5")] * 5,
        "clock": [datetime.time(1)] * 5,
        "json": pa.array(["{}"] * 5, pa.json_()),
    }
    options = {
        "compression": {
            "id": "none",
            "t.list.element": "zstd",
            "price": "gzip",
            "clock": "lz4",
            "json": "brotli",
        },
        "sorting_columns": [pq.SortingColumn(0), pq.SortingColumn(1), pq.SortingColumn(2)],
        "bloom_filter_options": {"id": {"ndv": 5}},
    }
    after = rewritten(
        columns,
        {"t": FLIP["t"].to_packed()},
        row_group_size=3,
        store_decimal_as_integer=True,
        write_time_adjusted_to_utc=True,
        **options,
    )
    before = pq.read_metadata("in.parquet")
    for position in range(5):
        assert (
            after.row_group(0).column(position).compression
            == before.row_group(0).column(position).compression
        )
        assert after.schema.column(position).equals(before.schema.column(position)) == (
            position != 1
        )
    assert [
        after.row_group(position).sorting_columns for position in range(after.num_row_groups)
    ] == [(pq.SortingColumn(0),)] * 2
    assert after.row_group(0).column(0).bloom_filter_offset


def test_sparks_footer_is_mended():
    key = "org.apache.spark.sql.parquet.row.metadata"
    fields = [
        {"name": "t", "type": "binary"},
        {"name": "s", "type": "string", "metadata": {"comment": "kept"}},
    ]
    table = pa.table(
        {"t": [b"ab"], "s": ["x"]}, metadata={key: json.dumps({"type": "struct", "fields": fields})}
    )
    footer = rewritten(table, {"t": ash.Pipeline().retype(2)}).metadata[key.encode()]
    changed, kept = json.loads(footer)["fields"]
    assert (changed["type"]["elementType"], kept) == ("short", fields[1])


@pytest.mark.parametrize("target", ["parquet", "arrow"])
@pytest.mark.parametrize("source", ["parquet", "arrow"])
def test_polars_columns_read_the_same_and_are_written_once(source, target):
    names = pl.Series([f"{row * 7919 % LONG:0100}" for row in range(LONG)])
    frame = pl.DataFrame({"t": WIDE, "name": names}).with_columns(
        listed=pl.concat_list("name"),
        nested=pl.struct(
            "name", packed=pl.col("t").tensor.take(list(range(20))).tensor.to_packed()
        ),
        category=pl.col("name").cast(pl.Categorical),
        categories=pl.concat_list(pl.col("name").str.tail(1).cast(pl.Categorical)),
        level=pl.col("name").cast(pl.Enum(["unused", *names.sort(descending=True)])),
        wait=pl.duration(days=1),
    )
    plain = {"compression": "uncompressed"}
    frame.write_parquet("all.parquet", **plain)
    frame.write_ipc("all.arrow", **plain)
    ash.transform_file(f"all.{source}", f"out.{target}", FLIP)
    assert_frame_equal(
        pl.read_parquet("out.parquet") if target == "parquet" else pl.read_ipc("out.arrow"), frame
    )
    if source == target:
        assert pa.OSFile(f"out.{target}").size() < 1.05 * pa.OSFile(
            f"all.{source}"
        ).size() + 5_000_000 * (source == "parquet")


@pytest.mark.parametrize("target", ["parquet", "arrow"])
@pytest.mark.parametrize("rows", [5, LONG], ids=["one batch", "sliced"])
def test_packed_columns_within_others_keep_their_bytes(rows, target):
    values = np.random.default_rng(0).integers(0, 256, (rows, 20), "uint8")
    table = pl.DataFrame({"t": WIDE[:rows], "packed": ash.from_numpy(values)})
    table = table.with_columns(pl.col("packed").tensor.to_packed())
    table = table.to_arrow(compat_level=pl.CompatLevel.newest()).combine_chunks()
    packed, row = table["packed"].chunk(0), np.arange(rows)
    assert packed.type.storage_type == pa.binary_view()
    inner = pa.StructArray.from_arrays(
        [packed, row], ["packed", "row"], mask=pa.array(row % 3 == 0)
    )
    listed = pa.LargeListArray.from_arrays(np.arange(rows + 1) // 2 * 2, inner)
    table = table.append_column("inner", inner).append_column("listed", listed)
    with pa.ipc.new_file("all.arrow", table.schema) as writer:
        writer.write(table)
    ash.transform_file("all.arrow", f"out.{target}", FLIP)
    read = pl.read_parquet if target == "parquet" else pl.read_ipc
    assert_frame_equal(read(f"out.{target}"), pl.read_ipc("all.arrow"))


@pytest.mark.parametrize("target", ["parquet", "arrow"])
def test_fields_of_the_null_type_beside_text(target):
    row = pl.int_range(pl.len())
    inner = pl.struct(text=row.cast(pl.String).str.zfill(30), none=None, nones=[None, None])
    frame = pl.DataFrame({"t": WIDE}).with_columns(inner=inner, listed=inner.repeat_by(row % 3))
    frame.write_ipc("all.arrow", compression="uncompressed")
    ash.transform_file("all.arrow", f"out.{target}", FLIP)
    read = pl.read_parquet if target == "parquet" else pl.read_ipc
    assert_frame_equal(read(f"out.{target}"), frame)


def test_a_large_dictionary_is_not_repeated_and_keeps_its_order():
    words = pa.array([f"{row:0200}" for row in range(LONG)])
    column = pa.DictionaryArray.from_arrays(
        np.arange(LONG, dtype="int32")[::-1], words, ordered=True
    )
    after = rewritten(
        {"word": column, "t": WIDE}, compression="none", dictionary_pagesize_limit=1 << 24
    )
    assert after.num_row_groups > 4
    assert pa.OSFile("out.parquet").size() < 2.2 * words.nbytes
    result = pq.read_table("out.parquet")["word"].combine_chunks()
    assert result.equals(column)


def test_a_compressed_ipc_file_stays_compressed():
    pl.DataFrame({"t": WIDE}).write_ipc("in.arrow", compression="zstd")
    ash.transform_file("in.arrow", "out.arrow", FLIP)
    assert pa.OSFile("out.arrow").size() < WIDE.nbytes / 100


@posix
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    rewritten({"t": images()})
    (tmp_path / "out.parquet").chmod(0o640)
    ash.transform_file("in.parquet", "out.parquet", FLIP, overwrite=True)
    assert stat.S_IMODE((tmp_path / "out.parquet").stat().st_mode) == 0o640


def test_into_keeps_the_source_and_a_dotted_key_reaches_into_a_struct():
    rows = [{"origin": "a", "data": bytes([1, 2, 3])}, None]
    pq.write_table(pa.table({"image": rows, "t": images()[:2]}), "in.parquet")
    job = {"image.data": ash.Pipeline().retype(3).flip(0), **FLIP}
    ash.transform_file("in.parquet", "out.parquet", job, into={"t": "flipped"})
    assert pq.read_table("out.parquet").to_pydict() == {
        "image": [{"origin": "a", "data": [3, 2, 1]}, None],
        "t": as_lists(pixels(2)),
        "flipped": as_lists(pixels(2)[:, ::-1]),
    }
    for into, message in [
        ({"t": "image"}, "already"),
        ({"u": "v"}, "no pipeline"),
        ("v", "must map"),
    ]:
        with pytest.raises(ash.TensorError, match=message):
            ash.transform_file("in.parquet", "other.parquet", job, into=into)
