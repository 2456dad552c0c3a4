"""A file for each family of verbs: signature, docstring, type rule and work, side by side."""

from __future__ import annotations

from arrowshape.models.predict import PredictVerbs
from arrowshape.verbs.base import Result
from arrowshape.verbs.image.decode import DecodeVerbs
from arrowshape.verbs.image.encode import EncodeVerbs
from arrowshape.verbs.image.resize import ResizeVerbs
from arrowshape.verbs.layout.conform import ConformVerbs
from arrowshape.verbs.layout.crops import CropVerbs
from arrowshape.verbs.layout.exports import ExportVerbs
from arrowshape.verbs.layout.moves import MoveVerbs
from arrowshape.verbs.layout.padding import PaddingVerbs
from arrowshape.verbs.layout.rearrange import RearrangeVerbs
from arrowshape.verbs.layout.shapes import ShapeVerbs
from arrowshape.verbs.layout.stacking import StackingVerbs
from arrowshape.verbs.layout.take import TakeVerbs
from arrowshape.verbs.math.arithmetic import ArithmeticVerbs
from arrowshape.verbs.math.nulls import NullVerbs
from arrowshape.verbs.math.products import ProductVerbs
from arrowshape.verbs.math.ranking import RankingVerbs
from arrowshape.verbs.math.reductions import ReductionVerbs
from arrowshape.verbs.math.scaling import ScalingVerbs
from arrowshape.verbs.math.values import ValueVerbs


class Verbs(
    ShapeVerbs[Result],
    MoveVerbs[Result],
    TakeVerbs[Result],
    CropVerbs[Result],
    RearrangeVerbs[Result],
    ValueVerbs[Result],
    ConformVerbs[Result],
    ExportVerbs[Result],
    PaddingVerbs[Result],
    DecodeVerbs[Result],
    ResizeVerbs[Result],
    EncodeVerbs[Result],
    PredictVerbs[Result],
    ReductionVerbs[Result],
    ScalingVerbs[Result],
    ProductVerbs[Result],
    RankingVerbs[Result],
    ArithmeticVerbs[Result],
    StackingVerbs[Result],
    NullVerbs[Result],
):
    """The verbs of `Expr.tensor`, `Series.tensor` and `Pipeline`. Axes leave out the rows."""

    __slots__ = ()
