"""Backgrounds, masks, lost data and kinds of file that Pillow misreads."""

import io
import struct
import sys
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import tifffile
from PIL import Image

import arrowshape as ash
from arrowshape.images import jpeg
from tests.helpers import ENGINES, file_of, photo, select

P = ash.Pipeline()
NOISE = np.random.default_rng(0).integers(0, 256, (120, 160, 4), np.uint8)


def decode(data, copies=1, **options):
    return list(ash.iter_numpy(P.decode(**options)(pa.array([data] * copies))))[-1]


def png_of(width, height, lines, *, is_interlaced=False):
    def chunk(kind, data):
        whole = kind + data
        return struct.pack(">I", len(data)) + whole + struct.pack(">I", zlib.crc32(whole))

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, is_interlaced)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def tiff_of(samples, **changes):
    tags = {256: 2, 257: 1, 258: 16, 259: 1, 262: 1, 273: 200, 277: 1, 278: 1, 279: len(samples)}
    tags |= {int(tag[1:]): value for tag, value in changes.items()}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    return (b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries).ljust(200, b"\0") + samples


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("channels", ["RGB", "RGBA", "L"])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB"])
def test_a_background_is_pillows_composite(mode, channels, copies):
    data = file_of(Image.fromarray(NOISE[:9, :9]).convert(mode))
    ground = Image.new("RGBA", (9, 9), (250, 10, 99))
    laid = Image.alpha_composite(ground, Image.open(io.BytesIO(data)).convert("RGBA"))
    ours = decode(data, copies, channels=channels, background=(250, 10, 99))
    np.testing.assert_array_equal(ours, np.atleast_3d(laid.convert(channels)))


def test_a_background_shows_through_keyed_sixteen_bit_grey():
    data = file_of(Image.fromarray(np.uint16([[7, 0x8000]])), transparency=7)
    assert decode(data, background=(1, 2, 3)).tolist() == [[[1, 2, 3], [128] * 3]]


@pytest.mark.parametrize("value_type", ["uint8", "uint16"])
@pytest.mark.parametrize("kind", ["palette", "grey", "deep"])
def test_class_numbers_are_never_scaled(kind, value_type):
    classes = NOISE[:8, :8, 0] % 21
    mask = Image.fromarray(classes.astype(np.uint16) if kind == "deep" else classes)
    if kind == "palette":
        mask.putpalette(NOISE.tobytes()[:768])
    ours = decode(file_of(mask), 20, channels="P", value_type=value_type)
    np.testing.assert_array_equal(ours, classes[..., None].astype(value_type), strict=True)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (file_of(photo()), {"channels": "P"}, "holds RGB values"),
        (file_of(photo(), "JPEG"), {"channels": "P"}, "holds RGB values"),
        (file_of(photo().convert("CMYK"), "JPEG"), {"channels": "P"}, "holds CMYK values"),
        (file_of(Image.fromarray(np.uint16([[300]]))), {"channels": "P"}, "class number 300"),
        (b"", {"channels": "P", "background": (0, 0, 0)}, "Leave background out"),
        (b"", {"background": (0, 0, 256)}, "from 0 to 255"),
        (png_of(9, 100, bytes(100)), {}, "fewer than the 100 lines"),
        (png_of(8, 9, bytes(64), is_interlaced=True), {}, "fewer than the 9 lines"),
        (tiff_of(b"\x9c\0", _258=8, _339=2), {}, "signed"),
        (tiff_of(bytes(10), _258=8, _277=5), {}, "has 5 bands that are not colours"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, options, message):
    with pytest.raises(ash.TensorError, match=message) as caught:
        decode(data, **options)
    assert "damaged" not in str(caught.value)


@pytest.fixture(params=["as installed", "without simplejpeg"])
def _each_jpeg_decoder(request, monkeypatch):
    if request.param == "without simplejpeg":
        monkeypatch.setitem(sys.modules, "simplejpeg", None)
    jpeg.decoder.cache_clear()
    yield
    jpeg.decoder.cache_clear()


@pytest.mark.usefixtures("_each_jpeg_decoder")
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"quality": 1}, {"subsampling": 2}],
)
def test_a_whole_jpeg_passes_whatever_follows_it(mode, options):
    whole = file_of(photo().convert(mode), "JPEG", **options)
    expected = np.asarray(Image.open(io.BytesIO(whole)).convert("RGB"))
    for file in (whole, whole + whole[:700], whole[:-2] + b"\0\0\0\xff\xff\xd9"):
        assert np.array_equal(decode(file), expected)


@pytest.mark.usefixtures("_each_jpeg_decoder")
@pytest.mark.parametrize("channels", ["RGB", "L"])
@pytest.mark.parametrize("has_stray_bytes", [False, True])
@pytest.mark.parametrize(
    ("lost", "progressive"), [("end", False), ("middle", False), ("end", True)]
)
def test_a_jpeg_that_lost_data_is_a_bad_row(lost, progressive, has_stray_bytes, channels):
    whole = file_of(NOISE[..., :3], "JPEG", progressive=progressive)
    if has_stray_bytes:
        whole = whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    assert decode(whole, channels=channels).shape[:2] == (120, 160)
    third = len(whole) // 3
    cut = whole[:third] + (b"\xff\xd9" if lost == "end" else whole[2 * third :])
    with pytest.raises(ash.TensorError, match="lost some of its pixels"):
        decode(cut, channels=channels)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
def test_loss_is_found_in_inks_and_where_simplejpeg_refuses_the_sampling(subsampling, progressive):
    inks = Image.frombytes("CMYK", (160, 120), NOISE.tobytes())
    whole = file_of(inks, "JPEG", subsampling=subsampling, progressive=progressive)
    np.testing.assert_array_equal(decode(whole), Image.open(io.BytesIO(whole)).convert("RGB"))
    with pytest.raises(ash.TensorError, match="lost some of its pixels"):
        decode(whole[: len(whole) // 3] + b"\xff\xd9")


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA", "I;16"])
def test_a_png_of_any_mode_and_last_line_passes_only_if_whole(mode):
    for level in range(256):
        data = file_of(Image.new(mode, (3, 4), level))
        assert decode(data, value_type="uint16").shape == (4, 3, 3)
        header = data[12:20] + struct.pack(">I", 5) + data[24:29]
        taller = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
        with pytest.raises(ash.TensorError, match="fewer than the 5 lines"):
            decode(taller)


def test_deep_grey_tiff_has_its_full_range():
    assert decode(tiff_of(b"\xff\xf8\0", _258=12), channels="L").ravel().tolist() == [255, 128]
    assert decode(tiff_of(b"\0\0\xff\xff", _262=0), channels="L").ravel().tolist() == [255, 0]


def test_a_large_profile_is_no_obstacle():
    picture = photo().convert("P")
    ours = decode(file_of(picture, icc_profile=bytes(1_500_000)))
    np.testing.assert_array_equal(ours, picture.convert("RGB"))


@pytest.mark.parametrize("engine", ENGINES)
def test_decode_error_marks_the_rows_that_decode_refuses(engine):
    files = pl.DataFrame({"file": [file_of(photo()), None, b"", png_of(9, 100, bytes(100))] * 3})
    reasons = select(files, pl.col("file").tensor.decode_error(), engine).to_series()
    short = "has fewer than the 100 lines that it declares"
    assert (
        reasons.to_list() == [None, None, "holds no bytes, and a path is never opened", short] * 3
    )
    assert reasons.null_count() == 6


def tiff_pages(*pages, **options):
    """Each page is its samples, and tifffile's options for it."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for samples, page_options in pages:
            writer.write(samples, **{"metadata": None} | page_options)
    return file.getvalue()


CODECS = pytest.mark.parametrize("compression", ["zlib", "zstd"], ids=["Pillow", "tifffile"])


@CODECS
@pytest.mark.parametrize("scale", [257, 1], ids=["16-bit palettes", "8-bit palettes"])
def test_each_tiff_page_has_its_own_palette(compression, scale):
    palettes = [NOISE[:, :, :3].reshape(-1, 3)[:256] // dimming for dimming in (1, 20)]
    options = {"photometric": "palette", "compression": compression}
    data = tiff_pages(
        *(
            (NOISE[..., 0], options | {"colormap": palette.T * np.uint16(scale)})
            for palette in palettes
        )
    )
    expected = [palette[NOISE[..., 0]] for palette in palettes]
    np.testing.assert_array_equal(decode(data, frames="all"), expected)


@CODECS
def test_each_tiff_page_has_its_own_orientation(compression):
    upright = NOISE[:5, :7, :3]
    stored = {1: upright, 3: upright[::-1, ::-1], 6: np.rot90(upright), 2: upright[:, ::-1]}

    def file_with(orientations):
        return tiff_pages(
            *(
                (stored[tag], {"compression": compression, "extratags": [(274, "H", 1, tag)]})
                for tag in orientations
            )
        )

    np.testing.assert_array_equal(decode(file_with(stored), frames="all"), [upright] * 4)
    as_stored = decode(file_with([3, 1, 2]), frames="all", orient=False)
    np.testing.assert_array_equal(as_stored, [stored[3], stored[1], stored[2]])


def test_a_tiff_page_is_passed_over_only_if_it_is_marked_as_reduced():
    full, half = NOISE[..., 0], NOISE[::2, ::2, 0]
    for pages in (
        [(full, {}), (half, {"subfiletype": 1})],
        [(half, {"subfiletype": 1}), (full, {})],
    ):
        for frames in (None, "first"):
            found = decode(tiff_pages(*pages), channels="L", frames=frames)
            np.testing.assert_array_equal(found[..., 0], full)
    for mark in (0, 2):
        with pytest.raises(ash.TensorError, match="different sizes"):
            decode(tiff_pages((full, {}), (half, {"subfiletype": mark})), frames="all")


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("bigtiff", [False, True])
def test_every_tiff_header_and_missing_tiles(byteorder, bigtiff):
    header, tile = {"byteorder": byteorder, "bigtiff": bigtiff}, NOISE[:16, :16, :3]
    np.testing.assert_array_equal(decode(tiff_pages((tile, {}), **header)), tile)
    options = {"shape": (16, 48, 3), "dtype": "uint8", "tile": (16, 16)}
    sparse = tiff_pages((iter([tile, None, tile]), options), **header)
    np.testing.assert_array_equal(decode(sparse), np.hstack([tile, 0 * tile, tile]))


def test_a_jpeg_tiff_in_planes_of_ycbcr_is_converted():
    planes = np.asarray(photo(32, 48).convert("YCbCr")).transpose(2, 0, 1)
    options = {"photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    data = tiff_pages((planes.copy(), options | {"compression": "jpeg"}))
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)
    assert np.abs(decode(data) - expected).max() <= 3


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
    ],
    ids=["pages", "ImageJ", "ImageJ with one header", "one header"],
)
def test_a_cut_tiff_stack_is_a_bad_row(options):
    stack, file = NOISE[..., 0].reshape(6, 20, 160), io.BytesIO()
    tifffile.imwrite(file, stack, **options)
    data = file.getvalue()
    np.testing.assert_array_equal(decode(data, frames="all", channels="L")[..., 0], stack)
    cuts = pl.Series([data[: len(data) * tenths // 10] for tenths in range(1, 10)])
    for frames in (None, "all"):
        assert cuts.tensor.decode(frames=frames, on_error="null").null_count() == len(cuts)
