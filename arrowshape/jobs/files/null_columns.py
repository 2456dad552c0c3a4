"""A file whose column holds nothing but nulls has no type for it, and takes the other files'."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from arrowshape.errors import TensorError
from arrowshape.io.readers import open_source
from arrowshape.jobs.files.tasks import FileTask, Survey
from arrowshape.types.value_types import is_list


class NullColumns:
    def __init__(self, tasks: Sequence[FileTask]) -> None:
        self._tasks = tasks
        self._fields: dict[str, pa.Field | None] = {}

    def surveyed(self, task: FileTask) -> tuple[FileTask, Survey]:
        try:
            return task, task.check()
        except TensorError:
            untyped = [field.name for field in _transformed(task) if is_untyped(field.type)]
            fields = [field for name in untyped if (field := self._elsewhere(name))]
            if not fields:
                raise
        task = replace(task, stand_ins=tuple(fields))
        return task, task.check()

    def _elsewhere(self, name: str) -> pa.Field | None:
        if name not in self._fields:
            fields = (field for task in self._tasks for field in _transformed(task))
            typed = (field for field in fields if field.name == name and not is_untyped(field.type))
            self._fields[name] = next((field.with_nullable(True) for field in typed), None)
        return self._fields[name]


def _transformed(task: FileTask) -> list[pa.Field]:
    with open_source(task.source, list(task.pipelines)) as source:
        return [field for field in source.schema if field.name in task.pipelines]


def is_untyped(kind: pa.DataType) -> bool:
    return is_untyped(kind.value_type) if is_list(kind) else bool(pa.types.is_null(kind))
