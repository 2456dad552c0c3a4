"""When two columns are of one type, and when rows may go into a column of another.

Rows that are appended to a table, or that come from a source's later file, take the types that were
there first. That conversion must not change a value or its meaning, and is otherwise refused.
"""

from __future__ import annotations

from contextlib import suppress

import polars as pl
import pyarrow as pa

from arrowshape.columns.recognize import is_tensor_extension, spec_of
from arrowshape.errors import TensorError, quoted
from arrowshape.io.tables.forms import as_schema
from arrowshape.types import value_types

MEANINGFUL_KEYS = (b"_PL_", b"ARROW:extension", b"arrowshape.")
"""The metadata that says what a column's values are. Any other is a remark, such as a comment."""


def type_text(kind: pa.DataType) -> object:
    """Spell a type in full, and alike for each way of storing a tensor. Tables store its hash."""
    if _is_tensor(kind):
        return repr(spec_of(kind))
    within = [(child.name, type_text(child.type)) for child in _children(kind)]
    return (within, getattr(kind, "list_size", None)) if within else str(kind)


def meaning_of(field: pa.Field) -> object:
    """Give plain values that are equal for two fields just if they are of the same own type."""
    metadata = sorted((field.metadata or {}).items())
    return (
        type_text(field.type),
        getattr(field.type, "extension_name", None),
        [item for item in metadata if item[0].startswith(MEANINGFUL_KEYS)],
        [meaning_of(child) for child in _children(field.type)],
    )


def check_convertible(given: pa.Schema, wanted: pa.Schema) -> None:
    for field in wanted:
        if not _is_convertible(kind := given.field(field.name).type, field.type):
            fix = "Conform them to one spec" if _spec(kind) else "Cast one of them first"
            raise TensorError(
                f"The column {quoted(field.name)} is {kind} in these rows, and {field.type} in the "
                f"others. {fix}."
            )


def conformed(rows: pa.Table, wanted: pa.Schema) -> pa.Table:
    """Give rows the wanted types, or refuse the first column in which a value would change."""
    check_convertible(rows.schema, wanted)
    for field in wanted:
        if meaning_of(field) != meaning_of(rows.field(field.name)):
            _check_categories(rows.select([field.name]), field)
    return as_schema(rows, rows.schema, wanted)


def _check_categories(column: pa.Table, field: pa.Field) -> None:
    """Polars keeps an Enum's categories in the field's metadata, which Arrow does not check."""
    if "_PL_ENUM" not in repr(meaning_of(field)):
        return
    try:
        pl.DataFrame(column).cast(pl.Schema(pa.schema([field])))
    except pl.exceptions.PolarsError as error:
        raise TensorError(
            f"The column {quoted(field.name)} is an Enum in the other rows, and these have a "
            "category that it lacks. Write all rows with one Enum, or as strings."
        ) from error


def _is_convertible(given: pa.DataType, wanted: pa.DataType) -> bool:
    if pa.types.is_null(given):
        return True
    if _spec(given) or _spec(wanted):
        has_no_values = value_types.is_list(given) and pa.types.is_null(given.value_type)
        return has_no_values or _spec(given) == _spec(wanted)
    given, wanted = _plain(given), _plain(wanted)
    if _family(given) != _family(wanted):
        return False
    if pa.types.is_struct(given):
        return set(given.names) == set(wanted.names) and all(
            _is_convertible(given.field(child.name).type, child.type) for child in wanted
        )
    pairs = zip(_children(given), _children(wanted), strict=True)
    return all(_is_convertible(first.type, second.type) for first, second in pairs)


def _family(kind: pa.DataType) -> object:
    """A value keeps its meaning only within a family: "007" is not 7, and noon needs its zone."""
    types = pa.types
    families = {
        "number": types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind),
        "text": kind in (pa.string(), pa.large_string(), pa.string_view()),
        "bytes": value_types.is_binary(kind),
        "local time": types.is_date(kind) or (types.is_timestamp(kind) and not kind.tz),
        "time of day": types.is_time(kind),
        "list": value_types.is_list(kind),
    }
    return next((name for name, is_member in families.items() if is_member), kind.id)


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _spec(kind: pa.DataType) -> object:
    if _is_tensor(kind) or pa.types.is_fixed_size_list(kind):
        with suppress(TensorError):
            return spec_of(kind)
    return None


def _is_tensor(kind: pa.DataType) -> bool:
    return is_tensor_extension(getattr(kind, "extension_name", None))


def _children(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(number) for number in range(kind.num_fields)]
