"""Tensor columns for Polars and Arrow. Importing registers the type and the `.tensor` namespace."""

from arrowshape import dialects, namespace  # noqa: F401
from arrowshape.columns.ndarray import from_numpy, to_numpy
from arrowshape.errors import TensorError
from arrowshape.transforms.pipeline import Pipeline
from arrowshape.types.extensions import TensorDtype, TensorType
from arrowshape.types.recognize import spec_of
from arrowshape.types.spec import TensorSpec

__version__ = "0.1.0"

__all__ = [
    "Pipeline",
    "TensorDtype",
    "TensorError",
    "TensorSpec",
    "TensorType",
    "dialects",
    "from_numpy",
    "spec_of",
    "to_numpy",
]
