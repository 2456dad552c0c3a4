"""Tensor columns for Polars and Arrow. Importing registers the type and the `.tensor` namespace."""

from arrowshape import dialects, namespace, ray  # noqa: F401
from arrowshape.columns.ndarray import from_numpy, to_numpy
from arrowshape.columns.recognize import spec_of
from arrowshape.errors import TensorError
from arrowshape.files.backfill import transform_file
from arrowshape.models.inputs import model_input
from arrowshape.models.scoring import predict
from arrowshape.transforms.pipeline import Pipeline
from arrowshape.types.extensions import TensorDtype, TensorType
from arrowshape.types.spec import TensorSpec
from arrowshape.version import __version__ as __version__

__all__ = [
    "Pipeline",
    "TensorDtype",
    "TensorError",
    "TensorSpec",
    "TensorType",
    "dialects",
    "from_numpy",
    "model_input",
    "predict",
    "ray",
    "spec_of",
    "to_numpy",
    "transform_file",
]
