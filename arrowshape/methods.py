"""The verbs that are methods of `Expr.tensor`, `Series.tensor` and `Pipeline`."""

from __future__ import annotations

from arrowshape.models import predict
from arrowshape.verbs import conform
from arrowshape.verbs.declaring import Extensible, Result
from arrowshape.verbs.image import decode, encode, resize
from arrowshape.verbs.layout import (
    crops,
    exports,
    moves,
    padding,
    rearrange,
    shapes,
    stacking,
    take,
)
from arrowshape.verbs.math import (
    arithmetic,
    nearest,
    nulls,
    products,
    ranking,
    reductions,
    scaling,
    values,
)


class Verbs(Extensible[Result]):
    """The verbs of `Expr.tensor`, `Series.tensor` and `Pipeline`. Axes leave out the rows."""

    __slots__ = ()

    retype = shapes.retype
    flatten = shapes.flatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    permute = moves.permute
    reorder_channels = moves.reorder_channels
    flip = moves.flip
    reshape = moves.reshape
    rearrange = rearrange.rearrange
    take = take.take
    crop = crops.crop
    center_crop = crops.center_crop
    pad = padding.pad
    pad_mask = padding.pad_mask
    size = padding.size
    unstack = stacking.unstack
    conform = conform.conform

    to_canonical = exports.to_canonical
    to_array = exports.to_array
    to_list = exports.to_list
    to_packed = exports.to_packed
    to_bytes = exports.to_bytes
    to_struct = exports.to_struct

    decode_error = decode.decode_error
    decode = decode.decode
    resize = resize.resize
    encode = encode.encode
    predict = predict.predict

    cast = values.cast
    normalize = values.normalize
    quantize = values.quantize
    fill_null = nulls.fill_null
    fill_null_rows = nulls.fill_null_rows

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    truediv = arithmetic.truediv
    pow = arithmetic.pow
    gt = arithmetic.gt
    ge = arithmetic.ge
    lt = arithmetic.lt
    le = arithmetic.le
    eq = arithmetic.eq
    ne = arithmetic.ne
    abs = arithmetic.abs
    exp = arithmetic.exp
    sigmoid = arithmetic.sigmoid
    log = arithmetic.log
    clip = arithmetic.clip

    sum = reductions.sum
    mean = reductions.mean
    std = reductions.std
    min = reductions.min
    max = reductions.max
    argmin = reductions.argmin
    argmax = reductions.argmax
    softmax = scaling.softmax
    l2_normalize = scaling.l2_normalize
    dot = products.dot
    cosine = products.cosine
    distance = products.distance
    norm = products.norm
    top_k = ranking.top_k
    nearest = nearest.nearest
