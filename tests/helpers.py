"""Build columns and read them back with pyarrow and NumPy alone."""

import io
import os
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import arrowshape as ash

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
NUMBER_TYPES = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or permissions")
ENGINES = ["eager", "in-memory", "streaming"]
HWC = ash.TensorSpec("uint8", (4, 6, 3), "HWC", "RGB")


def pixels(rows=5, shape=(4, 6, 3), dtype="uint8", seed=0):
    high = 2 if dtype == "bool" else 128
    return np.random.default_rng(seed).integers(0, high, (rows, *shape)).astype(dtype)


def images(values=None, channels="RGB"):
    return ash.from_numpy(pixels() if values is None else values, dims="HWC", channels=channels)


def fixed_lists(values, null_rows=None, null_elements=None):
    flat = pa.array(values.ravel(), mask=None if null_elements is None else null_elements.ravel())
    mask = None if null_rows is None else pa.array(null_rows, pa.bool_())
    return pa.FixedSizeListArray.from_arrays(flat, int(np.prod(values.shape[1:])), mask=mask)


def as_lists(values, null_rows=()):
    """Give what `to_list()` should return for flat rows."""
    return [
        None if row in null_rows else values[row].ravel().tolist() for row in range(len(values))
    ]


def select(frame, expr, engine):
    return (
        frame.select(expr)
        if engine == "eager"
        else frame.lazy().select(expr).collect(engine=engine)
    )


def with_extension(storage, name, metadata):
    """Give a table as pyarrow reads an extension type that is not registered."""
    keys = {"ARROW:extension:name": name, "ARROW:extension:metadata": metadata}
    schema = pa.schema([("id", pa.int64()), pa.field("t", storage.type, metadata=keys)])
    return pa.table([pa.array(range(len(storage)), pa.int64()), storage], schema=schema)


def address(column):
    """Find where each chunk's values start in memory."""
    chunks = (
        pa.chunked_array(column).chunks
        if isinstance(column, pl.Series | pa.ChunkedArray)
        else [column]
    )
    found = []
    for chunk in chunks:
        leaf, skipped = getattr(chunk, "storage", chunk), 0
        while pa.types.is_nested(leaf.type):
            fixed = pa.types.is_fixed_size_list(leaf.type)
            skipped = (
                (leaf.offset + skipped) * leaf.type.list_size
                if fixed
                else leaf.offsets[skipped].as_py()
            )
            leaf = leaf.values
        found.append(leaf.buffers()[1].address + (leaf.offset + skipped) * leaf.type.byte_width)
    return found


def clean_environment(**extra):
    inherited = {key: value for key, value in os.environ.items() if key != "ARROWSHAPE_KERNELS"}
    return inherited | {"PYTHONPATH": str(ROOT)} | {key: str(value) for key, value in extra.items()}


def start_python(code, *arguments, **environment):
    preamble = "import sys, numpy as np, polars as pl, pyarrow as pa, arrowshape as ash\n"
    command = [sys.executable, "-P", "-c", preamble + textwrap.dedent(code), *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env=clean_environment(**environment), stdout=pipe, stderr=pipe, text=True
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, *arguments, **environment):
    return output_of(start_python(code, *arguments, **environment))


def peak_megabytes(code, *arguments, **environment):
    """Run a program, and give its peak memory over what it had after the imports."""
    if sys.platform != "linux" or "EMULATED" in os.environ:
        pytest.skip("reads Linux's record of peak memory, which would include an emulator's")
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) >> 10"
    program = f"before = {peak}\n{textwrap.dedent(code)}\nprint(({peak}) - before)"
    return int(run_python(program, *arguments, **environment).split()[-1])


def photo_folder(folder, count, size=(32, 32)):
    """The red of image `n` is `n % 256`, and its green `n // 256`."""
    Path(folder).mkdir()
    for position in range(count):
        Image.new("RGB", size, (position % 256, position // 256, 200)).save(
            Path(folder, f"{position:05}.png")
        )
    return folder


def ragged(shapes, dtype="uint8", **names):
    """Give arrays of these shapes, or `None`, and their column, in which the sizes may differ."""
    rows = [shape and pixels(1, shape, dtype, seed)[0] for seed, shape in enumerate(shapes)]
    return rows, ash.from_numpy(rows, **names)


def rows_of(column):
    return [row if row is None else row.tolist() for row in ash.iter_numpy(column)]


def file_of(picture, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        file, format, **options
    )
    return file.getvalue()


def photo(height=37, width=53, name="cat"):
    return (
        Image.open(ROOT / "examples" / "data" / f"{name}.png")
        .convert("RGB")
        .resize((width, height))
    )


def is_a_trial():
    """Tell a model whether it is being tried while a query is planned, and not given real rows."""
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    return not callers.isdisjoint({"plan_call", "declared_for", "rows_mix"})


def on_white(file):
    picture = Image.open(io.BytesIO(file)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)


STORAGES = {
    "ours": lambda column: column,
    "canonical": lambda column: column.tensor.to_canonical(),
    "packed": lambda column: column.tensor.to_packed(),
    "array": lambda column: column.tensor.to_array(),
    "variable": lambda column: column.tensor.retype([None, *ash.spec_of(column).shape[1:]]),
}
FIXED_STORAGES = [name for name in STORAGES if name != "variable"]


def stored(values, storage="ours", null_rows=(), **names):
    """Give a Series that is sliced, has three chunks, and is null in some rows."""
    padded = pl.Series("x", ash.from_numpy(np.concatenate([values[:1], values]), **names))
    if len(null_rows):
        padded = padded.gather(
            [None if position - 1 in null_rows else position for position in range(len(padded))]
        )
    whole, third = STORAGES[storage](padded)[1:], len(values) // 3
    return pl.concat([whole[:third], whole[third : 2 * third], whole[2 * third :]], rechunk=False)


def as_floats(column):
    """Give a column of any storage as an array, with NaN for nulls."""
    if not (column.dtype.is_nested() or isinstance(column.dtype, pl.BaseExtension)):
        return column.cast(pl.Float64).to_numpy()
    rows = list(ash.iter_numpy(column.tensor.cast("float64").tensor.fill_null(np.nan)))
    shape = next(row.shape for row in rows if row is not None)
    return np.array([np.full(shape, np.nan) if row is None else row for row in rows])
