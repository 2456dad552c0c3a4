"""Claims about other libraries' resizes."""

import cv2
import numpy as np
import pytest
from torchvision import transforms

import arrowshape as ash
from tests.helpers import photo

HWC = ash.Pipeline().retype(dims="HWC")


@pytest.mark.parametrize("target", [(224, 224), (500, 91), (1, 3), (100, 640)])
def test_without_antialiasing_it_is_within_a_level_of_opencv(target):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 375, 500, 3), "uint8")
    ours = HWC.resize(H=target[0], W=target[1], antialias=False)(pixels)[0]
    assert (
        np.abs(
            ours.astype(int) - cv2.resize(pixels[0], target[::-1], interpolation=cv2.INTER_LINEAR)
        ).max()
        <= 1
    )


@pytest.mark.parametrize("size", [(375, 500), (427, 641), (640, 299)])
def test_torchvisions_resize_and_centre_crop(size):
    theirs = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    ours = HWC.resize(shortest=256).center_crop(rounding="even", H=224, W=224)
    np.testing.assert_array_equal(ours(np.asarray(photo(*size))[None])[0], theirs(photo(*size)))
