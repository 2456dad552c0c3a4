"""The `.tensor` namespace of Polars expressions and Series."""

from __future__ import annotations

import warnings
from typing import Any

import polars as pl
from numpy.typing import NDArray

from arrowshape.columns.ndarray import to_numpy
from arrowshape.errors import import_extra
from arrowshape.models.scoring import predict
from arrowshape.preview import DEFAULT_ROWS, contact_sheet
from arrowshape.steps.base import Step
from arrowshape.transforms.pipeline import pipeline_of
from arrowshape.transforms.verbs import Result, Verbs


class _Namespace(Verbs[Result]):
    def __init__(self, column: Result) -> None:
        self._column = column

    def _extended(self, *steps: Step) -> Result:
        return pipeline_of(*steps)(self._column)

    def predict(
        self,
        model: Any,
        *,
        input: str | None = None,
        output: str | None = None,
        batch_size: int | None = None,
    ) -> Result:
        """Score each row with an ONNX, TFLite or TensorFlow model, as `arrowshape.predict` does."""
        return predict(self._column, model, input=input, output=output, batch_size=batch_size)


class ExprTensor(_Namespace[pl.Expr]):
    """`Expr.tensor`. Verbs that follow each other are fused into one pass."""


class SeriesTensor(_Namespace[pl.Series]):
    """`Series.tensor`. Each verb runs at once; call a `Pipeline` on the Series to fuse several."""

    def to_numpy(self, *, fill_null: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Give a `(rows, *shape)` array, as `arrowshape.to_numpy` does.

        Examples
        --------
        >>> images.tensor.to_numpy().shape
        (2, 4, 6, 3)
        """
        return to_numpy(self._column, fill_null=fill_null, copy=copy)

    def to_torch(self, *, fill_null: Any = None) -> Any:
        """Give a `(rows, *shape)` PyTorch tensor of the same value type.

        It is a copy: PyTorch has no read-only tensors, and a write must not reach the column.
        """
        torch = import_extra("torch", "torch")
        return torch.from_numpy(self.to_numpy(fill_null=fill_null, copy=True))

    def preview(self, *, rows: int = DEFAULT_ROWS) -> Any:
        """Draw the first rows as a contact sheet: a Pillow image, which notebooks display.

        It follows the column's names and labels, so a wrong declaration looks wrong. Null rows
        are grey, and normalised values are stretched to fit.

        Examples
        --------
        >>> images.tensor.preview().mode
        'RGB'
        """
        return contact_sheet(self._column, rows)


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "overriding existing custom namespace")  # After a reload.
    pl.api.register_expr_namespace("tensor")(ExprTensor)
# A registered namespace is cached on its Series. That cycle would keep every batch's buffers
# alive until the garbage collector next ran.
pl.Series.tensor = property(SeriesTensor)  # type: ignore[attr-defined]
