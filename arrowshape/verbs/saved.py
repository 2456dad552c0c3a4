"""The saved form of a pipeline: versioned JSON, one step to a line. Loading runs no code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from arrowshape.engine.steps import Step
from arrowshape.errors import TensorError, choices, prefixed, quoted
from arrowshape.support import parsing
from arrowshape.support.limits import MAX_PIPELINE_BYTES, MAX_STEPS
from arrowshape.types.spec import as_mapping
from arrowshape.verbs.declaring import VERBS, Arguments

VERSION = 1

_KEYS = ("version", "steps")


def dump(steps: Sequence[Step]) -> str:
    if problem := next(filter(None, (VERBS[step.verb.name].unsaved for step in steps)), None):
        raise TensorError(problem)
    lines = [_strict(line(step)) for step in steps]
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
            f'A pipeline is an object with "version" and "steps", not {quoted(document)}.'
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
            f"A pipeline has no key {quoted(unknown[0])}. {choices(unknown[0], _KEYS)}"
        )
    if "version" not in document:
        raise TensorError(f'The pipeline has no version. Add "version": {VERSION}.')
    entries = document.get("steps")
    if not isinstance(entries, list):
        raise TensorError(f'A pipeline needs a list of "steps", but has {quoted(entries)}.')
    if len(entries) > MAX_STEPS:
        raise TensorError(
            f"The pipeline has {len(entries):,} steps, past the limit of {MAX_STEPS:,}."
        )
    return tuple(_load_step(entry, index) for index, entry in enumerate(entries))


def _load_step(entry: object, index: int) -> Step:
    with prefixed(f"Step {index + 1} (steps[{index}])"):
        if not isinstance(entry, dict) or "verb" not in entry:
            raise TensorError(
                f'A step is an object such as {{"verb": "flatten"}}, not {quoted(entry)}.'
            )
        verb = entry.pop("verb")
        known = {name: verb for name, verb in VERBS.items() if not verb.unsaved}
        if not isinstance(verb, str) or verb not in known:
            raise TensorError(f"There is no verb {quoted(verb)}. {choices(verb, known)}")
        return known[verb].loaded(_with_floats(entry))


def arguments_of(step: Step) -> Arguments:
    return VERBS[step.verb.name].saved(step)


def line(step: Step) -> str:
    """Receipts hash this text, so its spelling never changes."""
    return json.dumps({"verb": step.verb.name, **arguments_of(step)}, default=as_mapping)


def _strict(text: str) -> str:
    """JSON has no NaN and no infinity, so each becomes an object such as `{"float": "NaN"}`."""
    return json.dumps(json.loads(text, parse_constant=lambda word: {"float": word}))


def _with_floats(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_with_floats, value)]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"float"} and value["float"] in ("NaN", "Infinity", "-Infinity"):
        return float(value["float"])
    return {key: _with_floats(item) for key, item in value.items()}
