"""The recipes in the docs, against the real packages."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from tests.helpers import DATA
from tests.pages import run_page


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_stores():
    run_page("docs/stores.md")
    for folder, name in (("photos.delta", "Delta"), ("features.lance", "Lance")):
        with pytest.raises(ash.TensorError, match=name):
            ash.transform_file(folder, "out", {"image": ash.Pipeline().to_list()})


def test_lances_image_type_once_lance_has_registered_it():
    from lance.arrow import FixedShapeImageTensorType

    column = pa.ipc.open_file(DATA / "written_by" / "lance_image_tensor.arrow").read_all()["t"]
    assert isinstance(column.type, FixedShapeImageTensorType)
    expected = np.arange(120).reshape(5, 2, 4, 3)[:, ::-1]
    np.testing.assert_array_equal(ash.to_numpy(ash.Pipeline().flip(0)(column)), expected)


@pytest.mark.parametrize("name", ["models", "other-tools", "recipes", "serving"])
def test_pages_that_need_an_extra(name):
    run_page(f"docs/{name}.md")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("verb", ["to_packed", "to_bytes"])
@pytest.mark.parametrize("write", ["merge", "append", "update", "delete"])
def test_which_of_deltas_readers_take_a_column_after_which_write(verb, write):
    from deltalake import DeltaTable, write_deltalake

    values = ash.from_numpy(np.arange(18, dtype="float32").reshape(3, 2, 3), dims="HW")
    table = getattr(ash.Pipeline(), verb)().transform(pa.table({"id": range(3), "t": values}), "t")
    write_deltalake("delta", table)
    delta = DeltaTable("delta")
    writes = {
        "merge": lambda: (
            delta.merge(table[:1], "a.id = b.id", "a", "b").when_matched_update_all().execute()
        ),
        "append": lambda: write_deltalake(delta, table[:1], mode="append"),
        "update": lambda: delta.update({"id": "5"}, predicate="id = 2"),
        "delete": lambda: delta.delete("id = 2"),
    }
    writes[write]()
    expected = {"append": [0, 0, 1, 2], "delete": [0, 1]}.get(write, [0, 1, 2])
    readers = {
        "scan": lambda: DeltaTable("delta").scan(),
        "polars": lambda: pl.read_delta("delta"),
        "pyarrow": lambda: DeltaTable("delta").to_pyarrow_table(),
    }
    if verb == "to_packed":
        with pytest.raises((pa.ArrowException, pl.exceptions.PolarsError), match="type"):
            readers.pop("polars" if write in ("merge", "append") else "pyarrow")()
    for read in readers.values():
        column = pl.DataFrame(read()).sort("id")["t"].tensor.retype(ash.spec_of(values))
        np.testing.assert_array_equal(column.tensor.to_numpy(), ash.to_numpy(values)[expected])
    with pytest.raises(ash.TensorError, match="Delta"):
        ash.transform_file("delta", "out", {"t": ash.Pipeline().to_list()})


@pytest.mark.usefixtures("cluster")
def test_scale():
    run_page("docs/scale.md")
