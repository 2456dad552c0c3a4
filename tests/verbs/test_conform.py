import numpy as np
import pytest

import arrowshape as ash
from arrowshape.types.spec import TensorSpec
from tests.helpers import pixels

IMAGE = ((4, 6, 3), "HWC", "RGB")


def conformed(source, target):
    spec, wanted = TensorSpec("uint8", *source), TensorSpec("float32", *target)
    column = ash.from_numpy(pixels(shape=spec.shape), dims=spec.dims, channels=spec.channels)
    result = ash.Pipeline().conform(wanted)(column)
    assert ash.spec_of(result) == wanted
    return ash.to_numpy(result)


@pytest.mark.parametrize(
    ("source", "target", "move"),
    [
        (IMAGE, ((3, 4, 6), "CHW", "BGR"), lambda x: x[..., ::-1].transpose(0, 3, 1, 2)),
        (IMAGE, ((1, 3, 6, 4), ["n", "channel", "w", "h"]), lambda x: x.transpose(0, 3, 2, 1)),
        (IMAGE, ((3, 4, 6),), lambda x: x.transpose(0, 3, 1, 2)),
        (IMAGE, ((4, 6, 3, 1),), lambda x: x),
        (IMAGE, ((72,),), lambda x: x),
        (IMAGE, ((72,), "features"), lambda x: x),
        (((4, 6, 5), "HWC", "RGBAX"), IMAGE, lambda x: x[..., :3]),
        (((3, 3, 3), "HWC"), ((3, 3, 3), "CHW"), lambda x: x.transpose(0, 3, 1, 2)),
        (((3, 4, 6), "CHW"), ((4, 6, 3),), lambda x: x.transpose(0, 2, 3, 1)),
        (((4, 6, 3),), IMAGE, lambda x: x),
        (((24,),), ((4, 6, 1),), lambda x: x),
        (((4, 6), "HW"), ((1, 4, 6), "CHW"), lambda x: x),
    ],
)
def test_single_readings(source, target, move):
    expected = move(pixels(shape=source[0])).reshape(5, *target[0])
    np.testing.assert_array_equal(conformed(source, target), expected)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (((4, 6, 3),), ((3, 4, 6),), r"retype\(shape, dims"),
        (((72,),), ((3, 4, 6),), r"retype\(shape, dims"),
        (((4, 6),), ((6, 4),), "no certain way"),
        (IMAGE, ((6, 4, 3),), "Name the target's axes"),
        (((3, 3, 3), "HWC"), ((3, 3, 3),), "more than one way"),
        (IMAGE, ((6, 4, 3), "HWC"), "sizes do not"),
        (IMAGE, ((4, 6, 3), "TFC"), "do not match"),
        (IMAGE, ((3, 8, 8), "CHW"), "never resizes"),
        (IMAGE, ((4, 6, 3), "HWC", "YUV"), "no channel 'Y'"),
    ],
)
def test_guesses_are_refused(source, target, message):
    with pytest.raises(ash.TensorError, match=message):
        conformed(source, target)
