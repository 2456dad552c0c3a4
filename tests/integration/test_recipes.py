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


def test_lances_image_type_once_lance_has_registered_it():
    from lance.arrow import FixedShapeImageTensorType

    column = pa.ipc.open_file(DATA / "written_by" / "lance_image_tensor.arrow").read_all()["t"]
    assert isinstance(column.type, FixedShapeImageTensorType)
    expected = np.arange(120).reshape(5, 2, 4, 3)[:, ::-1]
    np.testing.assert_array_equal(ash.to_numpy(ash.Pipeline().flip(0)(column)), expected)


@pytest.mark.parametrize("page", ["docs/models.md", "docs/recipes.md"])
def test_pages_that_need_a_runtime(page):
    run_page(page)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("written", "engines"),
    [("unpacked", ["datafusion"]), ("packed in pyarrow", ["pyarrow"]), ("packed in Polars", [])],
)
def test_which_of_deltas_readers_take_which_column(written, engines):
    from deltalake import DeltaTable, write_deltalake

    values = np.arange(12, dtype="float32").reshape(2, 2, 3)
    table = pa.table({"t": ash.from_numpy(values, dims="HW")})
    if written != "unpacked":
        table = ash.Pipeline().to_packed().transform(table, "t")
    write_deltalake("delta", pl.from_arrow(table) if "Polars" in written else table)
    stored = DeltaTable("delta")
    for read in (pa.table(stored.scan()), *(stored.to_pyarrow_table(engine=e) for e in engines)):
        assert ash.spec_of(read["t"]) == ash.spec_of(table["t"])
        np.testing.assert_array_equal(ash.to_numpy(read["t"]), values)
    for engine in {"pyarrow", "datafusion"}.difference(engines):
        with pytest.raises(pa.ArrowException, match="different extension type"):
            stored.to_pyarrow_table(engine=engine)


@pytest.mark.usefixtures("cluster")
def test_scale():
    run_page("docs/scale.md")
