import errno
import os

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowshape as ash
from tests.helpers import (
    DATA,
    as_lists,
    images,
    pixels,
    posix,
    run_python,
    start_python,
    with_extension,
)

FLIP = {"t": ash.Pipeline().flip(0)}
SHAPED = {"t": ash.Pipeline().retype((2, 2)).flip(0)}


def write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path, compression="zstd")
    else:
        with (pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file)(
            path, table.schema
        ) as writer:
            writer.write(table)
    return path


def read(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read()
    return (pa.ipc.open_stream if path.suffix == ".arrows" else pa.ipc.open_file)(path).read_all()


def listing(folder):
    return {
        str(path.relative_to(folder)): path.stat().st_ino
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("target", ["parquet", "arrow", "arrows"])
@pytest.mark.parametrize("source", ["parquet", "arrow", "arrows"])
def test_all_else_passes_through(tmp_path, source, target, rows):
    columns = {
        "name": list("abcde"),
        "t": images(),
        "u": images(),
        "kind": pa.array(list("xyxyx")).dictionary_encode(),
    }
    table = pa.table(columns, metadata={"owner": "vision"})[:rows]
    pipelines = FLIP | {"u": ash.Pipeline().permute("CHW")}
    ash.transform_file(
        write(table, tmp_path / f"in.{source}"), tmp_path / f"out.{target}", pipelines
    )
    result = read(tmp_path / f"out.{target}")
    changed = {
        "t": as_lists(pixels(rows)[:, ::-1]),
        "u": as_lists(pixels(rows).transpose(0, 3, 1, 2)),
    }
    assert result.to_pydict() == table.to_pydict() | changed
    assert result.schema.metadata[b"owner"] == b"vision"
    assert pa.schema(read_schema(tmp_path / f"out.{target}")).metadata == {b"owner": b"vision"}
    assert ash.spec_of(result["u"]).dims == ("C", "H", "W")


def read_schema(path):
    return pq.read_schema(path) if path.suffix == ".parquet" else read(path).schema


def test_metadata_that_is_only_in_a_parquet_footer_passes_through(tmp_path):
    pl.DataFrame({"t": images()}).write_parquet(tmp_path / "in.parquet", metadata={"run": "7"})
    ash.transform_file(tmp_path / "in.parquet", tmp_path / "out.parquet", FLIP)
    assert pl.read_parquet_metadata(tmp_path / "out.parquet")["run"] == "7"


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_is_the_one_named_column(tmp_path, order):
    np.save(tmp_path / "in.npy", np.asarray(pixels(), order=order))
    ash.transform_file(tmp_path / "in.npy", tmp_path / "out.parquet", FLIP)
    assert pl.read_parquet(tmp_path / "out.parquet")["t"].to_list() == as_lists(pixels()[:, ::-1])


def test_row_groups_are_sized_by_the_wider_of_input_and_output(tmp_path):
    values = pixels(40, (224, 224, 3))
    source = write(pa.table({"t": images(values)}), tmp_path / "in.parquet")
    ash.transform_file(source, tmp_path / "out.parquet", {"t": ash.Pipeline().cast("float32")})
    metadata = pq.read_metadata(tmp_path / "out.parquet")
    assert metadata.row_group(0).num_rows == 6
    assert metadata.row_group(0).column(0).compression == "ZSTD"
    np.testing.assert_array_equal(ash.to_numpy(read(tmp_path / "out.parquet")["t"]), values)


def test_strings_beside_a_huge_batch_are_written_once(tmp_path):
    notes = [f"{row:03}" * 4000 for row in range(100)]
    pl.DataFrame({"t": images(pixels(100, (224, 224, 3))), "note": notes}).write_ipc(
        tmp_path / "in.arrow"
    )
    ash.transform_file(tmp_path / "in.arrow", tmp_path / "out.arrow", FLIP)
    assert pl.read_ipc(tmp_path / "out.arrow")["note"].to_list() == notes
    assert (tmp_path / "out.arrow").stat().st_size < 1.02 * (tmp_path / "in.arrow").stat().st_size


def test_changing_dictionaries_need_a_format_that_holds_them(tmp_path):
    kinds = pa.chunked_array(
        [pa.array(list(letters)).dictionary_encode() for letters in ("xyx", "zz")]
    )
    source = write(pa.table({"t": images(), "kind": kinds}), tmp_path / "in.arrows")
    with pytest.raises(ash.TensorError, match=r"\.arrows holds any column"):
        ash.transform_file(source, tmp_path / "out.arrow", FLIP)
    ash.transform_file(source, tmp_path / "out.arrows", FLIP)
    assert read(tmp_path / "out.arrows")["kind"].to_pylist() == list("xyxzz")


def test_other_tools_types_and_damaged_neighbours(tmp_path):
    ash.transform_file(DATA / "written_by" / "hf_array3d.parquet", tmp_path / "hf.parquet", FLIP)
    assert read(tmp_path / "hf.parquet")["t"].to_pylist() == as_lists(
        np.arange(120).reshape(5, 2, 12)[:, ::-1], [2]
    )
    damaged = with_extension(images().storage, "arrowshape.tensor", "{").append_column(
        "u", images()
    )
    ash.transform_file(
        write(damaged, tmp_path / "in.parquet"), tmp_path / "out.parquet", {"u": FLIP["t"]}
    )
    assert read(tmp_path / "out.parquet")["t"].type.__arrow_ext_serialize__() == b"{"


@pytest.fixture
def earlier(tmp_path):
    """A source and an earlier output, both of which must come through the test whole."""
    source = write(pa.table({"t": images(pixels(60, (224, 224, 3)))}), tmp_path / "in.arrow")
    target = write(pa.table({"old": [1]}), tmp_path / "out.arrow")
    before = source.read_bytes(), target.read_bytes()
    yield source, target
    assert (source.read_bytes(), target.read_bytes()) == before


def test_refusals_change_nothing(earlier, tmp_path):
    source, target = earlier
    overflow = {"t": ash.Pipeline().normalize(scale=9).cast("uint8")}
    for arguments, overwrite, message in [
        ((source, target, FLIP), False, "Pass overwrite"),
        ((source, source, FLIP), True, "overlaps"),
        ((tmp_path, tmp_path / "inside", FLIP), True, "overlaps"),
        ((source, target, overflow), True, "Row 0 does not fit. Cannot cast"),
        ((source, target, {"x": FLIP["t"]}), True, "no column 'x'"),
        ((source, target, FLIP["t"]), True, "must map"),
        ((source, tmp_path / "out.csv", FLIP), True, "names no format"),
        ((tmp_path / "absent.parquet", target, FLIP), True, "no such file"),
        (("nowhere://bucket/in.parquet", target, FLIP), True, "cannot open"),
    ]:
        with pytest.raises(ash.TensorError, match=message):
            ash.transform_file(*arguments, overwrite=overwrite)
    assert sorted(listing(tmp_path)) == ["in.arrow", "out.arrow"]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, suffix, kept):
    source = write(pa.table({"t": images(pixels(500))}), tmp_path / f"in.{suffix}")
    os.truncate(source, int(source.stat().st_size * kept))
    with pytest.raises(ash.TensorError, match=source.name):
        ash.transform_file(source, tmp_path / "out.parquet", FLIP)
    assert list(listing(tmp_path)) == [source.name]


@posix
@pytest.mark.parametrize("name", ["out.arrow", "new.parquet"])
def test_a_write_that_runs_out_of_room(earlier, tmp_path, name):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            ash.transform_file(*sys.argv[1:], {"t": ash.Pipeline().flip(0)}, overwrite=True)
        except OSError as error:
            print(error.errno)
    """
    assert run_python(code, earlier[0], tmp_path / name) == str(errno.EFBIG)
    assert sorted(listing(tmp_path)) == ["in.arrow", "out.arrow"]


KILLED_WHILE_WRITING = """
    import os, signal
    from arrowshape.jobs.files.backfill import Backfill
    *finished, last = Backfill(
        *sys.argv[1:], {"t": ash.Pipeline().flip(0)}, overwrite=True
    ).tasks
    for shard in finished:
        shard.run()
    last.run(lambda rows: os.kill(os.getpid(), signal.SIGKILL))
"""


def kill_during(source, target):
    process = start_python(KILLED_WHILE_WRITING, source, target)
    process.communicate(timeout=120)
    assert process.returncode == -9


@posix
def test_a_kill_leaves_the_earlier_output_whole(earlier):
    kill_during(*earlier)


@posix
def test_a_killed_folder_job_finishes_only_what_is_missing(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    names = ["day=1/a.parquet", "day=1/b.arrow", "day=2/c.arrows", "day=2/d.parquet"]
    for name in names:
        write(pa.table({"t": images()}), source / name)
    (source / "_SUCCESS").touch()
    kill_during(source, target)
    done = {name: inode for name, inode in listing(target).items() if name in names}
    assert sorted(done) == names[:3]

    ash.transform_file(source, target, FLIP)
    finished = listing(target)
    assert sorted(finished) == names
    assert done.items() <= finished.items()
    assert read(target / names[3])["t"].to_pylist() == as_lists(pixels()[:, ::-1])
    ash.transform_file(source, target, FLIP)
    assert listing(target) == finished
    ash.transform_file(source, target, FLIP, overwrite=True)
    assert listing(target)[names[0]] != finished[names[0]]


def test_a_folder_never_mixes_the_outputs_of_two_jobs(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    write(pa.table({"t": [[1, 2, 3, 4]]}), source / "a.parquet")
    write(pa.table({"t": [[1, 2, 3]]}), source / "b.parquet")
    with pytest.raises(ash.TensorError, match="b.parquet"):
        ash.transform_file(source, target, SHAPED)
    write(pa.table({"t": [[5, 6, 7, 8]]}), source / "b.parquet")
    with pytest.raises(ash.TensorError, match="not made by this job"):
        ash.transform_file(source, target, {"t": ash.Pipeline().retype(4)})
    ash.transform_file(source, target, SHAPED)
    assert pl.read_parquet(target)["t"].to_list() == [[3, 4, 1, 2], [7, 8, 5, 6]]
    write(pa.table({"t": [[0, 0, 0, 0]] * 2}), source / "a.parquet")
    with pytest.raises(ash.TensorError, match="not made by this job"):
        ash.transform_file(source, target, SHAPED)


def test_a_shard_that_cannot_be_planned_stops_the_job_before_it_writes(tmp_path):
    write(pa.table({"t": images()}), tmp_path / "in" / "a.parquet")
    write(pa.table({"t": [1]}), tmp_path / "in" / "b.parquet")
    with pytest.raises(ash.TensorError, match="b.parquet"):
        ash.transform_file(tmp_path / "in", tmp_path / "out", FLIP)
    assert not (tmp_path / "out").exists()
