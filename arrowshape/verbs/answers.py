"""The verbs that score rows, and turn the scores into answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from arrowshape.steps import answers, moves, values
from arrowshape.steps.predict import Predict
from arrowshape.types.value_types import ValueTypeLike
from arrowshape.verbs.base import Axes, Axis, Extensible, Listed, Result


class AnswerVerbs(Extensible[Result]):
    """A verb that removes the last axis gives a plain column. A null element nulls its result."""

    __slots__ = ()

    def predict(
        self,
        model: Any,
        *,
        input: str | None = None,
        output: str | Sequence[str] | None = None,
        batch_size: int | None = None,
        quantize: bool = False,
    ) -> Result:
        """Score each row with a model. The column is conformed to its input, but never scaled.

        A struct column feeds several inputs, by its fields' names. Null rows are not fed.

        Parameters
        ----------
        model
            An ONNX, TFLite, Keras or SavedModel path, or one of those loaded; a PyTorch module;
            or any callable on NumPy batches.
        input
            The input that a lone column feeds, where the model has several.
        output
            An output's name, where it has several; or a list of names, for a struct.
        batch_size
            The most rows for one call. By default, about 8 MB of them. A model whose batch is
            fixed gets that many.
        quantize
            Feed real values to quantised inputs, and give quantised outputs as float32.

        Examples
        --------
        >>> images.tensor.predict(lambda batch: batch.max((1, 2))).to_list()
        [[69, 70, 71], [141, 142, 143]]
        """
        options = {"input": input, "output": output, "batch_size": batch_size, "quantize": quantize}
        return self._extended(Predict.of(model=model, **options))

    def take(
        self, index: int | str | Sequence[int] | Sequence[str] | Listed, *, axis: Axis = 0
    ) -> Result:
        """Pick along one axis.

        Parameters
        ----------
        index
            An index or a channel label, which drops the axis; or a list of them, which keeps it.
        axis
            Its name or number. Labels mean the channel axis.

        Examples
        --------
        >>> images.tensor.take("G").dtype
        tensor[u8, 4x6, HW]
        """
        return self._extended(moves.Take.of(index=index, axis=axis))

    def sum(self, axis: Axes = None) -> Result:
        """Add the values. Integers are added in 64 bits.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.

        Examples
        --------
        >>> images.tensor.sum().to_list()
        [2556, 7740]
        """
        return self._extended(answers.Sum.of(axis=axis))

    def mean(self, axis: Axes = None) -> Result:
        """Give the mean. That of integers is a float64.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.

        Examples
        --------
        >>> images.tensor.mean(["H", "W"]).dtype
        tensor[f64, 3, C, RGB]
        """
        return self._extended(answers.Mean.of(axis=axis))

    def std(self, axis: Axes = None) -> Result:
        """Give the population's standard deviation.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(answers.Std.of(axis=axis))

    def min(self, axis: Axes = None) -> Result:
        """Give the least value: NaN if there is one, and null if there are no values.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(answers.Min.of(axis=axis))

    def max(self, axis: Axes = None) -> Result:
        """Give the greatest value: NaN if there is one, and null if there are no values.

        Parameters
        ----------
        axis
            A name, a number or a list of them. By default, all.
        """
        return self._extended(answers.Max.of(axis=axis))

    def argmax(self, axis: Axis | None = None) -> Result:
        """Give the position of the first largest value.

        Parameters
        ----------
        axis
            Its name or number. By default, the position is in the flattened row.

        Examples
        --------
        >>> pl.Series(np.array([[1, 9, 9]])).tensor.argmax().to_list()
        [1]
        """
        return self._extended(answers.Argmax.of(axis=axis))

    def softmax(self, axis: Axis = -1) -> Result:
        """Turn logits into probabilities. It is stable at large values.

        Parameters
        ----------
        axis
            The axis that comes to sum to 1.

        Examples
        --------
        >>> pl.Series(np.array([[1e4, 1e4]])).tensor.softmax().to_list()
        [[0.5, 0.5]]
        """
        return self._extended(answers.Softmax.of(axis=axis))

    def l2_normalize(self, axis: Axis = -1) -> Result:
        """Scale vectors to a length of 1. A zero vector stays zero.

        Parameters
        ----------
        axis
            The axis along which the vectors lie.

        Examples
        --------
        >>> pl.Series(np.array([[3.0, 4.0], [0, 0]])).tensor.l2_normalize().to_list()
        [[0.6, 0.8], [0.0, 0.0]]
        """
        return self._extended(answers.L2Normalize.of(axis=axis))

    def top_k(
        self, k: int, *, labels: Sequence[Any] | Mapping[Any, Any] | Listed | None = None
    ) -> Result:
        """Rank a column of one axis, as a list of structs of `index`, `label` and `score`.

        The largest comes first, and ties go by index.

        Parameters
        ----------
        k
            How many to keep.
        labels
            A list, or a dict by index. By default, the channel labels. With none, there is no
            `label`.

        Examples
        --------
        >>> pl.Series(np.array([[0.2, 0.8]])).tensor.top_k(1, labels=["cat", "dog"]).to_list()
        [[{'index': 1, 'label': 'dog', 'score': 0.8}]]
        """
        return self._extended(answers.TopK.of(k=k, labels=labels))

    def dot(self, other: Any, *, axis: Axis = -1) -> Result:
        """Multiply along one axis, and add. Integers are added in 64 bits.

        Parameters
        ----------
        other
            A vector, which removes the axis, or a matrix, whose second axis replaces it.
        axis
            Its name or number.

        Examples
        --------
        >>> ash.Pipeline().dot([0.299, 0.587, 0.114], axis="C")(images).dtype
        tensor[f64, 4x6, HW]
        """
        return self._extended(answers.Dot.of(other=other, axis=axis))

    def quantize(
        self, scale: float, *, zero_point: int = 0, value_type: ValueTypeLike = "int8"
    ) -> Result:
        """Compute ``round(x / scale) + zero_point``, as ONNX's QuantizeLinear does.

        It rounds half to even, and saturates. NaN is an error.

        Parameters
        ----------
        scale
            The real value of one level.
        zero_point
            The level that stands for zero.
        value_type
            An integer type of at most 32 bits.

        Examples
        --------
        >>> pl.Series(np.array([[0.25, 0.75, 99]])).tensor.quantize(0.5).to_list()
        [[0, 2, 127]]
        """
        step = values.Quantize.of(scale=scale, zero_point=zero_point, value_type=value_type)
        return self._extended(step)

    def fill_null(self, value: float) -> Result:
        """Fill null elements. Null rows stay null.

        Parameters
        ----------
        value
            A value of the column's type.

        Examples
        --------
        >>> pl.Series([[1, None], None]).tensor.retype(2).tensor.fill_null(0).to_list()
        [[1, 0], None]
        """
        return self._extended(values.FillNull.of(value=value))
