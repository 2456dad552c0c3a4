"""Draw a step of a saved pipeline whose arguments fit the spec that it will meet."""

import math

from hypothesis import strategies as st

from tests.helpers import NUMBER_TYPES

_FILTERS = ["nearest", "box", "bilinear", "bicubic", "lanczos"]


def arguments_by_verb(draw, spec):
    """Each value makes its verb's arguments. A verb that cannot take this spec has no entry."""

    def one_of(*items):
        return draw(st.sampled_from(items))

    def up_to(most):
        return draw(st.integers(1, most))

    def factors():
        first = one_of(*(n for n in range(1, min(spec.size, 30) + 1) if spec.size % n == 0))
        return [first, one_of(-1, spec.size // first)]

    def operand():
        return one_of(2, 0.5, [position + 1.5 for position in range(shape[-1])])

    shape, rank = spec.shape, len(spec.shape)
    position = draw(st.integers(0, rank - 1))
    size, name = shape[position], spec.dims and spec.dims[position]
    axis = {"axis": one_of(position, position - rank, name or position)}
    verbs = {
        "retype": lambda: {"dims": list("HWCTUV"[:rank])} if not name else {},
        "reshape": lambda: {"shape": factors()},
        "onnx_reshape": lambda: {"shape": factors()},
        "tflite_reshape": lambda: {"new_shape": [1, *factors()]},
        "ncnn_reshape": lambda: dict(zip("wh", factors(), strict=True)),
        "unsqueeze": lambda: {"axis": position} | ({"name": f"N{rank}"} if name else {}),
        "permute": lambda: {"order": draw(st.permutations(range(rank)))},
        "rearrange": lambda: {"pattern": "first ... -> ... first"},
        "take": lambda: axis | {"index": [size - up_to(size), -up_to(size)]},
        "cast": lambda: {"value_type": one_of(*NUMBER_TYPES)},
        "normalize": lambda: {"scale": 0.25, "mean": 3, "std": one_of(1, -2)},
        "quantize": lambda: {"scale": 0.5, "value_type": one_of("uint8", "int16", "int32")},
        "dot": lambda: axis | {"other": one_of([0.5] * size, [[0.5, 2.0]] * size)},
        "clip": lambda: {"lower_bound": 1, "upper_bound": one_of(1, 60)},
        "log": lambda: {"base": one_of(math.e, 2, 3)},
        **dict.fromkeys(["fill_null", "fill_null_rows"], lambda: {"value": 1}),
        **dict.fromkeys(["flatten", "squeeze", "abs", "exp", "sigmoid"], dict),
        **dict.fromkeys(["to_canonical", "to_packed"], dict),
        **dict.fromkeys(["flip", "softmax", "l2_normalize"], axis.copy),
        **dict.fromkeys(["add", "sub", "mul", "truediv", "pow"], lambda: {"other": operand()}),
        **dict.fromkeys(["gt", "ge", "lt", "le", "eq", "ne"], lambda: {"other": operand()}),
    }
    if rank > 1:
        verbs |= dict.fromkeys(["sum", "mean", "std", "min", "max", "argmax"], axis.copy)
    if name and position != spec.channel_axis:
        sizes, align = {"sizes": {name: up_to(9)}}, one_of("start", "center")
        verbs |= {
            "crop": lambda: {"ranges": {name: [up_to(size) - 1, size]}},
            "center_crop": lambda: {"sizes": {name: up_to(size)}, "rounding": "even"},
            "resize": lambda: sizes | {"filter": one_of(*_FILTERS)},
            **dict.fromkeys(
                ["pad", "pad_mask"], lambda: sizes | {"align": align, "truncate": True}
            ),
        }
    if spec.channels:
        verbs["reorder_channels"] = lambda: {"order": [one_of(*spec.channels) for _ in range(3)]}
    return verbs


@st.composite
def fitting_steps(draw, spec):
    verbs = arguments_by_verb(draw, spec)
    verb = draw(st.sampled_from(sorted(verbs)))
    return {"verb": verb, **verbs[verb]()}
