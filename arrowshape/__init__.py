"""Tensor columns for Polars and Arrow. Importing registers the type and the `.tensor` namespace."""

from arrowshape import dialects, ray
from arrowshape.columns.ndarray import from_numpy, iter_numpy, to_numpy
from arrowshape.columns.recognize import spec_of
from arrowshape.engine import polars_workarounds
from arrowshape.errors import TensorError
from arrowshape.io.readers.scan import scan_images
from arrowshape.io.tables.calls import scan_table, write_table
from arrowshape.jobs.files.backfill import transform_file
from arrowshape.jobs.refresh.call import refresh
from arrowshape.models.inputs import model_input
from arrowshape.namespace import col, stack
from arrowshape.pipeline import Pipeline, predict
from arrowshape.types.spec import TensorDtype, TensorSpec, TensorType
from arrowshape.version import __version__ as __version__

__all__ = [
    "Pipeline",
    "TensorDtype",
    "TensorError",
    "TensorSpec",
    "TensorType",
    "col",
    "dialects",
    "from_numpy",
    "iter_numpy",
    "model_input",
    "predict",
    "ray",
    "refresh",
    "scan_images",
    "scan_table",
    "spec_of",
    "stack",
    "to_numpy",
    "transform_file",
    "write_table",
]


polars_workarounds.guard_joins()
