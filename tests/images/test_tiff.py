"""Bands, depths, planes and pages, against tifffile."""

import io
import itertools
import struct
import zlib

import numpy as np
import polars as pl
import pytest
import tifffile
from PIL import Image

import arrowshape as ash
from tests.helpers import file_of


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def decoded(file, **options):
    return next(iter(ash.iter_numpy(pl.Series([file]).tensor.decode(**options))))


def noise(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    limits = (-1e6, 1e6) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (limits[0] + values * (limits[1] - limits[0])).astype(dtype)


def deep_png(values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, bands = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "float32"])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zlib"}, {"compression": "lzw", "tile": (16, 16)}, {"byteorder": ">"}],
)
def test_bands_come_as_they_are_stored(dtype, planes, options):
    for bands in (2, 3, 13):
        values = noise((19, 35, bands), dtype)
        stored = np.moveaxis(values, 2, 0) if planes == "separate" else values
        file = tiff(stored, photometric="minisblack", planarconfig=planes, **options)
        np.testing.assert_array_equal(
            decoded(file, channels=None, value_type=dtype), values, strict=True
        )
        with pytest.raises(ash.TensorError, match="channels=None"):
            decoded(file)


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_colours_in_planes(compression, dtype):
    values = noise((5, 7, 3), dtype)
    file = tiff(
        np.moveaxis(values, 2, 0),
        photometric="rgb",
        planarconfig="separate",
        compression=compression,
    )
    np.testing.assert_array_equal(decoded(file, value_type=dtype), values)
    np.testing.assert_array_equal(
        decoded(file, channels="BGR"), values[..., ::-1] >> 8 * (values.itemsize - 1)
    )


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_png_keeps_its_sixteen_bits(bands):
    values = noise((5, 7, bands), "uint16")
    np.testing.assert_array_equal(
        decoded(deep_png(values), channels=None, value_type="uint16"), values
    )
    colours = np.broadcast_to(values[..., : 1 if bands < 3 else 3], (5, 7, 3))
    np.testing.assert_array_equal(
        decoded(deep_png(values), value_type="uint16", background=None), colours
    )


@pytest.mark.parametrize("save", [deep_png, lambda values: tiff(values.squeeze())])
@pytest.mark.parametrize("bands", [1, 3])
def test_twelve_bits_in_a_16_bit_file_are_a_bad_row_as_bytes(save, bands):
    for largest in (1, 4095):
        with pytest.raises(ash.TensorError, match='value_type="uint16"'):
            decoded(save(np.full((5, 7, bands), largest, "uint16")))
    assert [
        decoded(save(np.full((5, 7, bands), level, "uint16"))).max() for level in (0, 4096)
    ] == [
        0,
        16,
    ]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(np.int16(-1), "uint16"), (np.float32(0.5), "int32"), (np.uint32(2**24 + 1), "float32")],
)
def test_a_value_that_the_type_cannot_hold_is_a_bad_row(value, dtype):
    with pytest.raises(ash.TensorError, match=f"which {dtype} cannot hold"):
        decoded(tiff(np.full((2, 5), value)), channels=None, value_type=dtype)
    assert (
        decoded(tiff(np.full((2, 5), 7, value.dtype)), channels=None, value_type=dtype).max() == 7
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib"},
        {"imagej": True, "truncate": True},
        {"volumetric": True, "tile": (16, 16)},
    ],
)
def test_a_stack_needs_a_choice_of_frames(options):
    stack = noise((5, 6, 7), "uint8")
    file = tiff(stack, **options)
    with pytest.raises(ash.TensorError, match="stack of 5 pages"):
        decoded(file)
    for channels in ("L", None):
        np.testing.assert_array_equal(decoded(file, channels=channels, frames="all")[..., 0], stack)
        np.testing.assert_array_equal(
            decoded(file, channels=channels, frames="first")[..., 0], stack[0]
        )


def test_a_pyramid_is_no_stack():
    values = noise((32, 48, 3), "uint8")
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(values)
        writer.write(values[::4, ::4], subfiletype=1)
    np.testing.assert_array_equal(decoded(file.getvalue()), values)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_its_first_frame_or_all(format):
    first, *rest = (Image.new("RGB", (4, 3), (level, 0, 0)) for level in (10, 120, 240))
    file = file_of(first, format, save_all=True, append_images=rest, lossless=True)
    assert decoded(file)[0, 0].tolist() == [10, 0, 0]
    assert decoded(file, frames="all")[:, 0, 0, 0].tolist() == [10, 120, 240]
    assert decoded(file_of(first, format), frames="all").shape == (1, 3, 4, 3)


@pytest.mark.parametrize(
    ("shape", "planes"), [((12, 4000, 4000), None), ((4000, 4000, 12), "contig")]
)
def test_the_limit_counts_bands_and_pages(shape, planes):
    tiles = itertools.repeat(zlib.compress(b""))
    file = tiff(
        tiles,
        shape=shape,
        dtype="uint8",
        tile=(4000, 4000),
        compression="zlib",
        photometric="minisblack",
        planarconfig=planes,
    )
    with pytest.raises(ash.TensorError, match="in 12 planes, past the limit"):
        decoded(file, channels=None, frames="all")
