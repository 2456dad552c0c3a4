import numpy as np
import polars as pl
import pytest
import torch

import arrowshape as ash
from tests.helpers import NUMBER_TYPES, pixels, run_python


@pytest.mark.parametrize("dtype", NUMBER_TYPES)
def test_to_torch_keeps_shape_and_dtype_and_owns_its_memory(dtype):
    series = pl.Series(ash.from_numpy(pixels(dtype=dtype)))[1:]
    tensor = series.tensor.to_torch()
    assert tensor.dtype == getattr(torch, dtype)
    np.testing.assert_array_equal(tensor.numpy(), pixels(dtype=dtype)[1:])
    tensor.zero_()
    np.testing.assert_array_equal(series.tensor.to_numpy(), pixels(dtype=dtype)[1:])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loader_runs_a_pipeline_in_its_workers(method):
    code = """
        from torch.utils.data import DataLoader
        pipeline = ash.Pipeline().permute([2, 0, 1]).normalize(mean=1)
        values = np.random.default_rng(0).integers(0, 256, (4, 16, 224, 224, 3), "uint8")
        pl.DataFrame({"t": ash.from_numpy(values[0])}).select(pl.col("t").pipe(pipeline))
        loader = DataLoader(
            values, batch_size=None, collate_fn=pipeline,
            num_workers=2, multiprocessing_context=sys.argv[1], timeout=120,
        )
        print(np.array_equal(list(loader), values.transpose(0, 1, 4, 2, 3) - 1.0))
    """
    assert run_python(code, method, ARROWSHAPE_KERNELS="compiled") == "True"
