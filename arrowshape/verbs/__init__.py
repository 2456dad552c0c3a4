"""The verbs, written once for `Expr.tensor`, `Series.tensor` and `Pipeline`. Each makes a step."""

from arrowshape.verbs.answers import AnswerVerbs
from arrowshape.verbs.base import Result
from arrowshape.verbs.images import ImageVerbs
from arrowshape.verbs.layout import LayoutVerbs


class Verbs(LayoutVerbs[Result], ImageVerbs[Result], AnswerVerbs[Result]):
    """Shapes and axis numbers describe one row: axis 0 is the tensor's first axis."""

    __slots__ = ()
