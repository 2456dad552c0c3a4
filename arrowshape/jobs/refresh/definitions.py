"""Features as the user defines them, before anything is planned."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from arrowshape.engine.steps import Step
from arrowshape.engine.tables import field_path
from arrowshape.errors import TensorError, prefixed, quoted
from arrowshape.pipeline import Pipeline, steps_of
from arrowshape.support import parsing
from arrowshape.verbs import saved

_LONGEST_STEP = 2000
"""A step whose JSON is longer, for a matrix that it holds, is abridged in a commit's metadata."""


class Definition(NamedTuple):
    input: str | tuple[str, ...]
    """A tuple is for a model with several inputs, which is told their names."""
    pipeline: Pipeline

    @property
    def input_names(self) -> tuple[str, ...]:
        return (self.input,) if isinstance(self.input, str) else self.input


def parse_definitions(features: object, *, may_be_empty: bool) -> dict[str, Definition]:
    wanted = "a pair of a source column, or a list of them, and a pipeline"
    if not isinstance(features, Mapping) or not (features or may_be_empty):
        raise TensorError(
            f"features must map one or more names to {wanted}, but is {quoted(features)}."
        )
    definitions = {}
    for name, pair in features.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TensorError(f"The feature {quoted(name)} must be {wanted}, not {quoted(pair)}.")
        steps_of(pair[1]).forget()
        definition = Definition(parsing.names(pair[0], "a feature's column"), pair[1])
        definitions[parsing.name(name, "each feature's name")] = definition
    return definitions


def named_feature(input_name: str, features: Collection[str]) -> str | None:
    """Give the feature that an input names, as a whole or by a field of it."""
    if input_name in features:
        return input_name
    return next((name for name in features if input_name.startswith(f"{name}.")), None)


def source_columns(definitions: Mapping[str, Definition], source: pa.Schema) -> list[str]:
    """Name the source's columns that the features read. The source's names come first."""
    columns, earlier = [], list[str]()
    for name, definition in definitions.items():
        for input_name in definition.input_names:
            if not named_feature(input_name, source.names):
                if named_feature(input_name, earlier):
                    continue
                if later := named_feature(input_name, definitions):
                    raise TensorError(
                        f"The feature {quoted(name)} is made from {quoted(later)}, which is no "
                        "column of the source and no earlier feature. Put each feature after "
                        "those that it is made from."
                    )
            with prefixed(f"The feature {quoted(name)}"):
                columns.append(source[field_path(list(source), input_name)[0]].name)
        earlier.append(name)
    return list(dict.fromkeys(columns))


def readable(definition: Definition, model_labels: Iterable[str]) -> dict[str, object]:
    """Give plain JSON values, for whoever reads the table's history."""
    labels = iter(model_labels)
    steps = [_readable(step, labels) for step in steps_of(definition.pipeline)]
    return {"input": definition.input, "pipeline": {"version": saved.VERSION, "steps": steps}}


def _readable(step: Step, model_labels: Iterator[str]) -> object:
    if step.resources:
        options = {
            name: value
            for name, value in step.arguments
            if isinstance(value, str | int | float) and value is not False
        }
        return {"verb": step.verb.name, "model": next(model_labels), **options}
    if step.nbytes < _LONGEST_STEP and len(text := saved.dump([step])) < _LONGEST_STEP:
        return json.loads(text)["steps"][0]
    return {"verb": step.verb.name, "abridged": step.formatted()}
