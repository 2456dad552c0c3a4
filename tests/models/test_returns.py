"""`returns`, and functions whose rows give results of their own sizes."""

import pickle

import numpy as np
import polars as pl
import pytest

import arrowshape as ash
from tests.helpers import ENGINES, photo_folder, ragged, rows_of, select

ROWS = np.float32([[1, 0, 1], [0, 0, 0], [0, 1, 0]])
FRAME = pl.DataFrame({"t": ash.from_numpy(ROWS)})
PAIR = ash.TensorSpec("float32", 2, "C", ["cat", "dog"])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stated_result_has_its_names_and_no_row_is_made_up(engine):
    seen = []

    def model(batch):
        seen.extend(batch.tolist())
        return batch[:, :2]

    scored = select(FRAME, pl.col("t").tensor.predict(model, returns=PAIR), engine)["t"]
    assert (ash.spec_of(scored), rows_of(scored)) == (PAIR, ROWS[:, :2].tolist())
    assert sorted(seen) == sorted(ROWS.tolist())


def test_a_dict_chooses_the_outputs():
    def model(batch):
        return {"pair": batch[:, 1:], "sum": batch.sum(1), "unused": None}

    returns = {"sum": ash.TensorSpec("float32", 1), "pair": PAIR}
    pipeline = pickle.loads(pickle.dumps(ash.Pipeline().predict(np.negative, returns=PAIR)))
    assert pipeline == ash.Pipeline().predict(np.negative, returns=PAIR)
    both = FRAME["t"].tensor.predict(model, returns=returns).struct.unnest()
    assert (rows_of(both["sum"]), ash.spec_of(both["pair"])) == ([[2], [0], [1]], PAIR)
    assert ash.spec_of(FRAME["t"].tensor.predict(model, returns=returns, output="pair")) == PAIR


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x: x, {"returns": PAIR}, r"\(3, 3\) for 3 rows.*given in returns"),
        (lambda x: x[:1, :2], {"returns": PAIR}, r"\(1, 2\) for 3 rows"),
        (lambda x: np.float64(x[:, :2]), {"returns": PAIR}, "holds float64, where float32"),
        (lambda x: (x, x), {"returns": PAIR}, "Choose among them with output"),
        (lambda x: [x[0], x[0, :1]], {"returns": ash.TensorSpec("float32", [None])}, "for 3 rows"),
        (np.abs, {"returns": "float32"}, "must be a TensorSpec"),
        (np.abs, {"returns": PAIR, "output": ["a", "b"]}, "a TensorSpec for each"),
        (np.abs, {"returns": {"a": PAIR}, "output": "b"}, "a TensorSpec for each"),
        (np.abs, {"cast": "no"}, "true or false"),
        (lambda x: x / int(x.max()) + 1 // int(x.max()), {}, "(?s)tried on zeros.*returns="),
        (lambda x: x[:, : 1 + int(x.max())], {}, "depends on the values, pass returns="),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_refusals(model, options, message):
    with pytest.raises(ash.TensorError, match=message):
        FRAME["t"].tensor.predict(model, **options)


@pytest.mark.parametrize("batch_size", [None, 1, 2])
@pytest.mark.parametrize("returns", [None, ash.TensorSpec("int64", [None])])
@pytest.mark.parametrize("as_list", [np.asarray, np.ndarray.tolist])
def test_each_row_may_have_a_result_of_its_own_size(as_list, returns, batch_size):
    def found(batch):
        return [as_list(np.flatnonzero(row)) for row in batch]

    scored = FRAME["t"].tensor.predict(found, returns=returns, batch_size=batch_size)
    assert rows_of(scored) == [[0, 2], [], [1]]
    assert ash.spec_of(scored) == ash.TensorSpec("int64", [None])


def test_a_list_of_equal_rows_keeps_its_fixed_size():
    assert ash.spec_of(FRAME["t"].tensor.predict(list)).shape == (3,)


def test_a_model_with_a_least_length_is_tried_on_long_rows():
    def frames(batch):
        return np.lib.stride_tricks.sliding_window_view(batch, 400, 1)[:, ::320].max(2)

    rows, column = ragged([(16_000,), (900,)], "float32")
    assert rows_of(ash.predict(column, frames)) == [frames(row[None])[0].tolist() for row in rows]


def test_strings_from_several_calls_stay_with_their_rows():
    named = FRAME["t"].tensor.predict(lambda x: [f"n{row.sum():.0f}" for row in x], batch_size=2)
    assert named.to_list() == ["n2", "n0", "n1"]


def test_a_scan_is_filtered_by_a_model_that_does_not_pickle(tmp_path):
    class Red:
        def __call__(self, batch):
            return batch[:, 0, 0, 0]

        def __reduce__(self):
            raise TypeError("holds a session")

    red = pl.col("image").tensor.decode().tensor.predict(Red()).tensor.max()
    assert ash.scan_images(photo_folder(tmp_path / "p", 5)).filter(red > 2).collect().height == 2


def test_quantize_says_when_it_has_nothing_to_do():
    with pytest.warns(UserWarning, match="quantize=True has no effect"):
        ash.predict(ROWS, lambda x: x, quantize=True)
