"""The saved form of a pipeline: versioned JSON, one step to a line. Loading runs no code."""

from __future__ import annotations

import json
from collections.abc import Sequence

from arrowshape.engine.steps import STEPS, Step
from arrowshape.errors import TensorError, choices, prefixed, shown
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_PIPELINE_BYTES, MAX_STEPS
from arrowshape.types.spec import as_mapping

VERSION = 1

_KEYS = ("version", "steps")


def dump(steps: Sequence[Step]) -> str:
    if not all(step.is_saved for step in steps):
        raise TensorError(
            "A pipeline that holds a model cannot be saved, since loading one must run no code. "
            "Save the steps before and after predict, and join them with then(...)."
        )
    lines = [line(step) for step in steps]
    listed = "[\n    " + ",\n    ".join(lines) + "\n  ]" if lines else "[]"
    text = f'{{\n  "version": {VERSION},\n  "steps": {listed}\n}}\n'
    if len(text) > MAX_PIPELINE_BYTES:
        raise TensorError(
            f"The pipeline passes the limit of {MAX_PIPELINE_BYTES:,} bytes as JSON, so it could "
            f"not be loaded. Split it."
        )
    return text


def load(text: str | bytes) -> tuple[Step, ...]:
    if not isinstance(text, str | bytes):
        raise TensorError(
            f"from_json needs JSON text, not a {type(text).__name__}. For a file, pass its "
            f"read_bytes()."
        )
    document = parsing.load_json(text, "The pipeline", MAX_PIPELINE_BYTES)
    if not isinstance(document, dict):
        raise TensorError(
            f'A pipeline is an object with "version" and "steps", not {shown(document)}.'
        )
    # A newer version may differ in any way, so that is the first thing to say.
    if (
        "version" in document
        and (version := parsing.positive(document["version"], "The version")) > VERSION
    ):
        raise TensorError(
            f"The pipeline is in version {version} of the format, newer than version {VERSION}. "
            f"Upgrade arrowshape."
        )
    if unknown := sorted(document.keys() - _KEYS):
        raise TensorError(
            f"A pipeline has no key {shown(unknown[0])}. {choices(unknown[0], _KEYS)}"
        )
    if "version" not in document:
        raise TensorError(f'The pipeline has no version. Add "version": {VERSION}.')
    entries = document.get("steps")
    if not isinstance(entries, list):
        raise TensorError(f'A pipeline needs a list of "steps", but has {shown(entries)}.')
    if len(entries) > MAX_STEPS:
        raise TensorError(
            f"The pipeline has {len(entries):,} steps, past the limit of {MAX_STEPS:,}."
        )
    return tuple(_load_step(entry, index) for index, entry in enumerate(entries))


def _load_step(entry: object, index: int) -> Step:
    with prefixed(f"Step {index + 1} (steps[{index}])"):
        if not isinstance(entry, dict) or "verb" not in entry:
            raise TensorError(
                f'A step is an object such as {{"verb": "flatten"}}, not {shown(entry)}.'
            )
        verb = entry.pop("verb")
        if not isinstance(verb, str) or verb not in STEPS:
            raise TensorError(f"There is no verb {shown(verb)}. {choices(verb, STEPS)}")
        return STEPS[verb].saved_as(**entry)


def line(step: Step) -> str:
    return json.dumps({"verb": step.verb, **step.arguments()}, default=as_mapping)
