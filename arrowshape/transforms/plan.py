"""Steps and an input type become a plan; a plan runs on rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from arrowshape.buffers.flat import NUMPY_TYPES
from arrowshape.buffers.rows import Rows
from arrowshape.columns.write import OutputType, container_for
from arrowshape.errors import prefixed, shown
from arrowshape.kernels.program import Program
from arrowshape.ops import copy as execute
from arrowshape.ops.fusion import Action, fuse
from arrowshape.steps.base import Step
from arrowshape.steps.moves import Permute
from arrowshape.steps.shapes import Export
from arrowshape.types.encoding import Encoding
from arrowshape.types.spec import TensorSpec


@dataclass(frozen=True)
class PlannedStep:
    step: Step
    source: TensorSpec
    output: OutputType
    actions: Sequence[Action]

    @property
    def copies(self) -> bool:
        """Whether the step would copy if it stood alone."""
        return bool(fuse(self.source.shape, _kernel_type(self.source), self.actions))


@dataclass(frozen=True)
class Plan:
    source: Encoding
    steps: tuple[PlannedStep, ...]
    output: OutputType
    program: Program | None

    @property
    def moves_nothing(self) -> bool:
        return self.program is None

    def run(self, rows: Rows) -> Rows:
        if self.program is None:
            return rows
        return execute.run(self.program, rows)

    def explain(self) -> str:
        lines = [("input", str(self.source.stored), "")]
        for each in self.steps:
            lines.append(
                (
                    each.step.call(shown),
                    str(each.output),
                    "copies" if each.copies else "schema only",
                )
            )
        calls, types = (max(len(line[column]) for line in lines) for column in (0, 1))
        table = [
            f"{call:{calls}}  {output:{types}}  {cost}".rstrip() for call, output, cost in lines
        ]
        passes = 0 if self.program is None else self.program.passes
        summary = f"{passes} pass{'' if passes == 1 else 'es'} over the data"
        return "\n".join([*table, summary if passes else f"{summary}: nothing is copied"])


@lru_cache(maxsize=256)
def plan(steps: tuple[Step, ...], source: Encoding) -> Plan:
    if source.stored is None:
        source = source.with_shape(_full_shape(steps[0] if steps else None, source))
    stored = source.stored_spec()
    if source.permutation is not None:
        steps = (Permute(source.permutation), *steps)

    current = OutputType(stored, container_for(source))
    planned = []
    for step in steps:
        with prefixed(f"{step.call(shown)} on {current}"):
            if current.container == "list":
                _full_shape(
                    step,
                    replace(source, name="list", value_type=current.spec.value_type, stored=None),
                )
            spec, actions = step.lower(current.spec)
        kept = "canonical" if current.container == "canonical" else "tensor"
        output = OutputType(spec, step.container if isinstance(step, Export) else kept)  # type: ignore[arg-type]
        planned.append(PlannedStep(step, current.spec, output, actions))
        current = output
    stages = fuse(
        stored.shape, _kernel_type(stored), [action for each in planned for action in each.actions]
    )
    return Plan(source, tuple(planned), current, Program(stages) if stages else None)


def _full_shape(step: Step | None, source: Encoding) -> tuple[int, ...]:
    """Give the shape with which a step lets in a column whose type has none."""
    shape = step and step.declared_shape
    if not shape or -1 in shape:
        raise source.missing_shape()
    return shape


def _kernel_type(spec: TensorSpec) -> np.dtype[Any]:
    """Values that are not numbers are moved by moving their positions."""
    return NUMPY_TYPES.get(spec.value_type, np.dtype(np.int64))
