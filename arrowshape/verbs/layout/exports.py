"""Leave as another type. What that type cannot hold is lost to later steps too."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowshape.columns.batch import Parts
from arrowshape.columns.rows import Rows
from arrowshape.columns.storage.base import ColumnType
from arrowshape.columns.storage.binary import Bytes, Packed
from arrowshape.columns.storage.fixed import Arrays, Canonical
from arrowshape.columns.storage.lists import Lists
from arrowshape.columns.storage.plain import scalars
from arrowshape.engine.flow import Flow
from arrowshape.engine.ops import Op, Out
from arrowshape.errors import TensorError
from arrowshape.types.metadata import packed_width
from arrowshape.types.shapes import fixed_sizes
from arrowshape.types.spec import TensorSpec
from arrowshape.verbs.declaring import verb
from arrowshape.verbs.layout.shapes import flatten


@verb
def to_canonical(flow: Flow, /) -> Flow:
    """Convert to Arrow's `arrow.fixed_shape_tensor`, with the names and labels, without a copy.

    Examples
    --------
    >>> images.tensor.to_canonical().dtype.ext_metadata()
    '{"shape":[4,6,3],"dim_names":["H","W","C:R,G,B"]}'
    """
    return flow.then(ColumnType.of(flow.fixed_spec, Canonical()))


@verb
def to_array(flow: Flow, /) -> Flow:
    """Leave the tensor type for nested fixed-size lists, without names, labels or a copy.

    Examples
    --------
    >>> images.tensor.to_array().dtype
    Array(UInt8, shape=(4, 6, 3))
    """
    spec = flow.fixed_spec
    bare = TensorSpec(spec.value_type, spec.shape)
    return flow.then(ColumnType.of(bare, Arrays(fixed_sizes(spec.shape))))


@verb
def to_list(flow: Flow, /) -> Flow:
    """Leave the tensor type for one flat list a row, without a copy.

    Examples
    --------
    >>> images.tensor.to_list().dtype
    List(UInt8)
    """
    flow = flow if flow.spec.shape == (None,) else flatten(flow)
    return flow.then(ColumnType.of(TensorSpec(flow.spec.value_type, flow.spec.shape), Lists()))


@verb
def to_packed(flow: Flow, /) -> Flow:
    """Store each row as one binary value, which Parquet reads and writes at disk speed.

    It copies nothing. Every verb takes a packed column, and it stays packed. It holds numbers of
    fixed sizes, and no null elements.

    Examples
    --------
    >>> images.tensor.to_packed().dtype
    packed tensor[u8, 4x6x3, HWC, RGB]
    """
    spec = flow.fixed_spec
    packed_width(spec.value_type, spec.shape)
    return flow.then(ColumnType.of(spec, Packed()))


@verb
def to_bytes(flow: Flow, /) -> Flow:
    """Leave the tensor type for little-endian, row-major bytes. `retype(spec)` comes back.

    Examples
    --------
    >>> images.tensor.to_bytes().tensor.retype(ash.spec_of(images)).equals(images)
    True
    """
    spec = (flow := flatten(flow)).spec
    return flow.then(ColumnType.of(spec, Bytes(packed_width(spec.value_type, spec.shape))))


@verb
def to_struct(flow: Flow, /) -> Flow:
    """Make a struct of one labelled axis, with a field for each label. It undoes `stack`.

    Examples
    --------
    >>> images.tensor.max(["H", "W"]).tensor.to_struct()[0]
    {'R': 69, 'G': 70, 'B': 71}
    """
    spec = flow.spec
    if len(spec.shape) > 1 or not spec.channels:
        raise TensorError(
            "This takes one labelled axis. Reduce or squeeze any others, and label it with "
            'retype(dims="C", channels=[...]).'
        )
    if len(set(spec.channels)) < len(spec.channels):
        raise TensorError(
            "A label repeats, and fields cannot. Pick each once with reorder_channels."
        )
    fields = pa.struct(dict.fromkeys(spec.channels, spec.value_type))
    return flow.then(scalars(fields), Splitting(fields))


class Splitting(Op):
    def __init__(self, fields: pa.StructType) -> None:
        self.fields = fields

    def run(self, parts: Parts, out: Out = None) -> Rows:
        values, count = parts[0].values, self.fields.num_fields
        children = [values.take(np.arange(index, len(values), count)) for index in range(count)]
        return Rows(pa.StructArray.from_arrays(children, fields=list(self.fields)), 1)
