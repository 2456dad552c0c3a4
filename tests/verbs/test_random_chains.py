"""Random chains of every verb, against NumPy."""

import pickle
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import arrowshape as ash
from tests.helpers import ENGINES, fixed_lists, select
from tests.oracle import chains, tensors


def stored_as(form, state, null_rows):
    """Give a column in one of the input forms, and the steps that declare its type."""
    flat = fixed_lists(state.values, null_rows, state.nulls)
    declare = ash.Pipeline().retype(state.shape, dims=state.dims, channels=state.channels)
    if form == "tensor":
        return pa.ExtensionArray.from_storage(state.spec.to_arrow(), flat), ash.Pipeline()
    if form == "list":
        return pa.array(flat.to_pylist(), pa.list_(flat.type.value_type)), declare
    if form == "nested":
        values = flat.values
        for size in reversed(state.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        mask = pa.array(null_rows, pa.bool_())
        return pa.FixedSizeListArray.from_arrays(values, state.shape[0], mask=mask), declare
    return flat, declare


def expected_rows(state, null_rows):
    return fixed_lists(state.values, null_rows, state.nulls).to_pylist()


@given(
    st.data(),
    tensors(),
    st.sampled_from(["tensor", "flat", "nested", "list"]),
    st.sampled_from([*ENGINES, "series", "arrow"]),
)
def test_chains_match_numpy(data, state, form, engine):
    count = len(state.values)
    null_rows = data.draw(
        st.lists(st.sampled_from([False, False, True]), min_size=count, max_size=count)
    )
    column, declare = stored_as(form, state, null_rows)
    steps, expected = data.draw(chains(state))
    pipeline = reduce(ash.Pipeline.then, steps, declare)
    start, cut = sorted(data.draw(st.tuples(st.integers(0, count), st.integers(0, count))))

    if engine == "arrow":
        result = pipeline(pa.chunked_array([column[start:cut], column[cut:]]))
        result.validate(full=True)
        rows = result.to_pylist()
    else:
        whole = pl.Series("t", column)
        series = pl.concat([whole[start:cut], whole[cut:]], rechunk=False)
        if engine == "series":
            result = pipeline(series)
        else:
            result = select(series.to_frame(), pl.col("t").pipe(pipeline), engine)["t"]
        rows = result.to_list()
    assert ash.spec_of(result) == expected.spec
    assert rows == expected_rows(expected, null_rows)[start:]


@given(st.data(), tensors(rows=(3,)))
def test_fused_equals_step_by_step_bit_for_bit(data, state):
    steps, expected = data.draw(chains(state, most=10))
    column = ash.from_numpy(state.values, dims=state.dims, channels=state.channels)
    fused = reduce(ash.Pipeline.then, steps)(column)
    stepwise = reduce(lambda result, step: step(result), steps, column)
    assert (
        ash.to_numpy(fused).tobytes()
        == ash.to_numpy(stepwise).tobytes()
        == expected.values.tobytes()
    )


@given(st.data(), tensors(rows=(1,)))
def test_pipelines_survive_json_pickle_and_repr(data, state):
    steps, expected = data.draw(chains(state))
    pipeline = reduce(ash.Pipeline.then, steps)
    for copy in (
        ash.Pipeline.from_json(pipeline.to_json()),
        pickle.loads(pickle.dumps(pipeline)),
        eval(repr(pipeline), vars(ash).copy()),
    ):
        assert copy == pipeline
        assert hash(copy) == hash(pipeline)
        assert copy.output_spec(state.spec) == expected.spec


@given(st.data(), tensors(rows=(2,)))
def test_a_chain_and_its_inverse_copy_nothing(data, state):
    shape, forward, backward = state.shape, ash.Pipeline(), ash.Pipeline()
    for _ in range(data.draw(st.integers(1, 4))):
        order = data.draw(st.permutations(range(len(shape))))
        picks = data.draw(st.permutations(range(shape[0])))
        moved = tuple(shape[axis] for axis in order)
        forward = forward.reorder_channels(picks, axis=0).flip(-1).permute(order).retype(shape)
        undo = ash.Pipeline().retype(moved).permute(np.argsort(order)).flip(-1)
        backward = undo.reorder_channels(np.argsort(picks), axis=0).then(backward)
    result = forward.then(backward)(state.values)
    assert np.shares_memory(result, state.values)
    np.testing.assert_array_equal(result, state.values)
