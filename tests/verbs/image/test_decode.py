"""`decode` and `encode`, against Pillow."""

import io
import struct
import sys
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

import arrowshape as ash
from tests.helpers import (
    ENGINES,
    file_of,
    images,
    on_white,
    photo,
    pixels,
    rows_of,
    run_python,
    select,
)
from tests.reference import by_pillow

P = ash.Pipeline()
FILES = {
    **{
        format: file_of(photo(), format)
        for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
    },
    **{f"{mode} JPEG": file_of(photo().convert(mode), "JPEG") for mode in ("L", "CMYK")},
    **{f"{mode} PNG": file_of(photo().convert(mode)) for mode in ("1", "L", "LA", "P", "RGBA")},
    "progressive": file_of(photo(), "JPEG", progressive=True, subsampling=0),
    "keyed": file_of(photo().convert("P"), transparency=bytes(range(200))),
    "stray bytes": file_of(photo(), "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "animated": file_of(photo(), "GIF", save_all=True, append_images=[photo(name="coffee")]),
}


def decode(data, **options):
    return next(ash.iter_numpy(P.decode(**options)(pa.array([data]))))


def opened(data, mode="RGB"):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode))


@pytest.mark.filterwarnings("ignore:Palette images:UserWarning")
@pytest.mark.parametrize("kind", FILES)
def test_the_bytes_are_pillows(kind):
    for mode in ("RGB", "RGBA", "L"):
        np.testing.assert_array_equal(
            decode(FILES[kind], channels=mode, background=None),
            opened(FILES[kind], mode),
            strict=True,
        )
    np.testing.assert_array_equal(
        decode(FILES[kind], channels="BGR", background=None), opened(FILES[kind])[..., ::-1]
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation(kernels, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = file_of(photo(), format, exif=exif)
    np.testing.assert_array_equal(decode(data), opened(data))
    np.testing.assert_array_equal(decode(data, orient=False), opened(file_of(photo(), format)))
    fused = P.decode(channels="BGR").resize(H=29, W=31).center_crop(H=20, W=24)(pa.array([data]))
    np.testing.assert_array_equal(
        ash.to_numpy(fused)[0], by_pillow(opened(data), 29, 31, "bilinear")[4:24, 3:27, ::-1]
    )


def test_a_damaged_exif_means_upright():
    data = file_of(photo(), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff")
    with pytest.warns(UserWarning, match="EXIF"):
        np.testing.assert_array_equal(decode(data), opened(FILES["JPEG"]))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_are_shifted_and_never_clipped(format):
    grey = np.uint16([[0, 255, 256, 40_000, 65_535]])
    assert decode(file_of(grey, format))[0].tolist() == [
        [level] * 3 for level in (0, 0, 1, 156, 255)
    ]
    deep = P.decode(channels="L", value_type="uint16")(
        pa.array([file_of(grey, format), file_of(np.uint8([[255]]))])
    )
    assert rows_of(deep) == [grey[..., None].tolist(), [[[65_535]]]]
    assert (
        decode(P.encode()(deep)[0].as_py(), channels="L", value_type="u16").ravel().tolist()
        == grey[0].tolist()
    )


def declaring(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return FILES["PNG"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["PNG"][33:]


BAD = {
    **{
        f"cut {kind}": FILES[kind][: len(FILES[kind]) * 3 // 4]
        for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "progressive")
    },
    "empty": b"",
    "another format": file_of(photo(), "PPM"),
    "floats": file_of(np.float32([[0.5]]), "TIFF"),
    "huge": declaring(13_300, 13_300),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_an_error_or_a_null(monkeypatch, kind, is_lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    column = pa.array([FILES["JPEG"], None, BAD[kind], FILES["PNG"]])
    with pytest.raises(ash.TensorError, match='Row 2 .*on_error="null"'):
        P.decode()(column)
    for rest in (P, P.center_crop(H=2, W=2).normalize().sum()):
        assert P.decode(on_error="null").then(rest)(column).is_null().to_pylist() == [
            False,
            True,
            True,
            False,
        ]
        assert P.decode(on_error="null").then(rest)(column[2:3]).to_pylist() == [None]


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(sorted(FILES)),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_mutated_file_is_a_bad_row_or_pillows_picture(kind, changes):
    data = bytearray(FILES[kind])
    for position, value in changes:
        data[position % len(data)] = value
    corner = P.decode(on_error="null", orient=False, background=None).pad(
        H=40, W=60, truncate=True
    )(pa.array([bytes(data)]))
    (ours,) = ash.iter_numpy(corner)
    if ours is not None:
        theirs = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))[:40, :60]
        np.testing.assert_array_equal(ours[: len(theirs), : theirs.shape[1]], theirs)


@pytest.mark.parametrize("engine", ENGINES)
def test_hugging_faces_struct_and_no_path_is_opened(tmp_path, engine):
    (tmp_path / "a.png").write_bytes(FILES["PNG"])
    rows = [
        {"bytes": FILES["PNG"], "path": None},
        None,
        {"bytes": None, "path": str(tmp_path / "a.png")},
    ]
    frame = pl.DataFrame({"t": rows})
    decoded = select(frame, pl.col("t").tensor.decode(on_error="null"), engine)["t"]
    assert rows_of(decoded) == [opened(FILES["PNG"]).tolist(), None, None]
    with pytest.raises(ash.TensorError, match="a.png.*never opened"):
        select(frame, pl.col("t").tensor.decode(), engine)


def test_verbs_that_meet_image_files_say_to_decode():
    for pipeline, column in [
        (P.flip(0), [FILES["PNG"]]),
        (P.retype((4, 6, 3)), [FILES["PNG"]]),
        (P.resize(H=2), [{"bytes": b"", "path": ""}]),
    ]:
        with pytest.raises(ash.TensorError, match=r"decode\(\)"):
            pipeline(pa.array(column))
    with pytest.raises(ash.TensorError, match="scan_images"):
        P.decode()(pa.array(["a.png"]))


def test_encode_follows_names_and_labels():
    files = P.reorder_channels("BGR").permute("WCH").encode()(images())
    np.testing.assert_array_equal([opened(file) for file in files.to_pylist()], pixels())
    np.testing.assert_array_equal(
        ash.to_numpy(P.encode().decode().retype((4, 6, 3))(images())), pixels()
    )
    assert P.encode("JPG", quality=30)(images())[0].as_py() == file_of(
        pixels()[0], "JPEG", quality=30
    )
    for pipeline, message in [
        (P.cast("f32").encode(), "uint8"),
        (P.flatten().encode(), "two axes"),
        (P.take([0, 1], axis=2).encode(), "neither grey"),
    ]:
        with pytest.raises(ash.TensorError, match=message):
            pipeline(images())


def test_a_chain_from_bytes_is_one_callback():
    chain = (
        P.decode().resize(shortest=16).center_crop(H=16, W=16).permute("CHW").normalize(scale=0.5)
    )
    query = pl.LazyFrame({"t": [FILES["JPEG"]]}).select(pl.col("t").pipe(chain))
    assert query.explain().count("python_udf") == 1
    assert chain.explain(pl.Binary).endswith(
        "one callback\nstage 1, on all threads: decode and compute, an image at a time; copy"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_huge_pictures_are_refused_in_little_memory(tmp_path):
    jpeg = FILES["JPEG"].replace(struct.pack(">HH", 37, 53), b"\xfd\xe8" * 2, 1)
    for name, data in {
        "png": declaring(13_300, 13_300),
        "jpeg": jpeg,
        "thin": file_of(np.zeros((1, 9000), "u1")),
    }.items():
        (tmp_path / name).write_bytes(data)
    code = """
        import pathlib, resource
        P = ash.Pipeline().decode()
        paths = (pathlib.Path(sys.argv[1], name) for name in ("png", "jpeg", "thin"))
        png, jpeg, thin = (pa.array([path.read_bytes()]) for path in paths)
        P(thin)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
        resizes = [(P.resize(H=40_000, W=9000), thin), (P.resize(shortest=256), thin)]
        for pipeline, column in [(P, png), (P, jpeg), *resizes]:
            try:
                pipeline(column)
            except ash.TensorError as error:
                print("pixels" in str(error), end=" ")
    """
    assert run_python(code, tmp_path) == "True True True True"


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("channels", ["L", "RGB", "BGR", "RGBA"])
def test_small_and_large_pictures_in_one_block_keep_their_rows(mode, channels):
    sizes = [(9, 7), (150, 250), (9, 7), (140, 260), (150, 250), (8, 7), (9, 7)]
    pictures = [
        Image.fromarray(pixels(1, (*size, 4), seed=position)[0]).convert(mode)
        for position, size in enumerate(sizes)
    ]
    files = [
        file_of(image, "JPEG" if position % 3 and mode != "RGBA" else "PNG")
        for position, image in enumerate(pictures)
    ]
    decoded = pl.Series(files).tensor.decode(channels=channels)
    for file, found in zip(files, ash.iter_numpy(decoded), strict=True):
        expected = np.atleast_3d(
            (Image.open(io.BytesIO(file)) if channels == "RGBA" else on_white(file)).convert(
                channels.replace("BGR", "RGB")
            )
        )
        np.testing.assert_array_equal(found, expected[..., ::-1] if channels == "BGR" else expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize("orientation", [None, 1, 6, "xmp"])
def test_the_quick_decoders_miss_no_orientation(format, order, orientation):
    exif, options = Image.Exif(), {}
    exif.endian, exif[0x010F] = order, "maker"
    if orientation == "xmp":
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="8"/>')
        options = {"pnginfo": text} if format == "PNG" else {"xmp": b'<x tiff:Orientation="8"/>'}
    elif orientation:
        exif[0x0112] = orientation
    file = file_of(photo(), format, **options or {"exif": exif})
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert expected.shape[0] == (53 if orientation in (6, "xmp") else 37)
    np.testing.assert_array_equal(next(ash.iter_numpy(pl.Series([file]).tensor.decode())), expected)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("mode", "channels"), [("RGB", "BGR"), ("L", "RGB"), ("L", "L"), ("RGBA", "RGB")]
)
def test_thumbnails_that_start_alike_are_each_their_own(kernels, format, mode, channels):
    mode = "RGB" if (mode, format) == ("RGBA", "JPEG") else mode
    stacks = pixels(40, (6, 9, 4)), pixels(40, (9, 6, 4), seed=1)
    files = [
        file_of(Image.fromarray(stacks[position % 2][position]).convert(mode), format)
        for position in range(40)
    ]
    opened = (on_white(file).convert(channels.replace("BGR", "RGB")) for file in files)
    expected = [
        np.atleast_3d(image_pixels)[..., :: -1 if channels == "BGR" else 1].tolist()
        for image_pixels in opened
    ]
    files[10], expected[10] = files[10][:-40], None
    if format == "PNG":  # An orientation may come after the pixels.
        exif = b"eXIfII*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x02\0\0\0\0\0\0\0"
        chunk = struct.pack(">I", len(exif) - 4) + exif + struct.pack(">I", zlib.crc32(exif))
        files[20] = files[20][:-12] + chunk + files[20][-12:]
        expected[20] = [line[::-1] for line in expected[20]]
    assert rows_of(pl.Series(files).tensor.decode(channels=channels, on_error="null")) == expected
