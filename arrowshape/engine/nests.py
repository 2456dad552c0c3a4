"""Fold a chain of moves and conversions into as few kernel nests as will do.

A nest is the loops that read one row, with a cast and some arithmetic. Each action is applied to a
draft of one. When the draft cannot express an action, as with a reshape across transposed axes, a
second nest starts from the first one's output.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from arrowshape.engine.actions import Action, Convert, Move, Regroup
from arrowshape.engine.view import View
from arrowshape.kernels.copy.nest import Nest, Operation, can_overflow
from arrowshape.support.arrays import DType


@dataclass(frozen=True)
class _Draft:
    view: View
    source_size: int
    source_type: DType
    target_type: DType
    operations: tuple[Operation, ...] = ()

    @classmethod
    def blank(cls, shape: Sequence[int], dtype: DType) -> _Draft:
        return cls(View.contiguous(shape), math.prod(shape), dtype, dtype)

    @property
    def converts(self) -> bool:
        return self.source_type != self.target_type or bool(self.operations)

    @property
    def does_nothing(self) -> bool:
        return not self.converts and self.view.keeps_order(self.source_size)

    def following(self) -> _Draft:
        return _Draft.blank(self.view.shape, self.target_type)

    def after(self, action: Action) -> _Draft | None:
        """Absorb an action, or give `None` if it needs a nest of its own."""
        if isinstance(action, Convert):
            return self._converted(action)
        assert isinstance(action, Move), "only moves and conversions fuse"
        if can_overflow(self.source_type, self.target_type) and action.drops(self.view.shape):
            return None  # The cast must still see the values that are dropped after it.
        view = action.on_view(self.view)
        return None if view is None else replace(self, view=view)

    def _converted(self, convert: Convert) -> _Draft | None:
        if self.converts and convert.dtype != self.target_type:
            return None
        view = self.view
        if convert.channel_axis is not None:
            view = view.with_constants_along(convert.channel_axis)
            # A nest has one index into constants, so all that vary must follow the same axis.
            others = (*view.axes[: convert.channel_axis], *view.axes[convert.channel_axis + 1 :])
            is_same = (
                view == self.view
                and not view.constant_start
                and not any(loop.constant for axis in others for loop in axis)
            )
            if not is_same and any(len(operation.constants) > 1 for operation in self.operations):
                return None
        operations = self.operations + convert.operations
        return replace(self, view=view, target_type=convert.dtype, operations=operations)


def nests_for(shape: Sequence[int], dtype: DType, actions: Iterable[Action]) -> list[Nest]:
    """Give the nests that do `actions` to rows of `shape`; none if nothing need be copied."""
    drafts = [_Draft.blank(shape, dtype)]
    for action in actions:
        if absorbed := drafts[-1].after(action):
            drafts[-1] = absorbed
        else:
            fresh = drafts[-1].following().after(action)
            assert fresh is not None, "a blank nest takes any action"
            drafts.append(fresh)
        # Once a nest has undone itself, later moves may go on to undo the one before.
        while len(drafts) > 1 and drafts[-1].does_nothing:
            earlier = drafts[-2].after(Regroup(drafts[-1].view.shape))
            if earlier is None:
                break
            drafts[-2:] = [earlier]
    return [
        Nest(
            draft.source_type,
            draft.target_type,
            draft.source_size,
            draft.view.loops,
            draft.view.source_start,
            draft.view.constant_start,
            draft.operations,
        )
        for draft in drafts
        if not draft.does_nothing
    ]
