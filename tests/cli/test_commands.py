import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import arrowshape as ash
from arrowshape.cli import main
from arrowshape.cli.steps import parse_shape
from tests.helpers import DATA, as_lists, clean_environment, images, pixels, with_extension


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shards").mkdir()
    for name, channels in (("a", "RGB"), ("b", "RGB"), ("c", "BGR")):
        pq.write_table(
            pa.table({"id": range(5), "t": images(channels=channels)}), f"shards/{name}.parquet"
        )
    pq.write_table(pa.table({"t": as_lists(pixels())}), "flat.parquet")

    def command(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_inspect_says_which_shards_disagree(run):
    _, text, _ = run("inspect shards")
    assert "t: tensor[u8, 4x6x3, HWC, RGB] as arrowshape.tensor, 360 B in memory" in text
    assert "disagree on t" in text
    report = json.loads(run("inspect shards --json")[1])
    assert [file["rows"] for file in report["files"]] == [5, 5, 5]
    assert [len(variant["paths"]) for variant in report["disagreements"][0]["variants"]] == [2, 1]
    assert "disagree" not in run("inspect shards/a.parquet shards/b.parquet")[1]


def test_inspect_reads_other_tools_files_and_damaged_types(run):
    report = json.loads(run(f"inspect '{DATA / 'written_by'}' --json")[1])
    manifest = json.loads((DATA / "written_by" / "manifest.json").read_text())
    assert [None not in file["columns"][0].get("shape", [None]) for file in report["files"]] == [
        entry["shape_in_type"] for entry in manifest
    ]
    pq.write_table(with_extension(images().storage, "arrowshape.tensor", "{"), "damaged.parquet")
    assert "not valid JSON" in run("inspect damaged.parquet")[1]


def test_apply_with_flags(run):
    flags = (
        "--retype 4x6x3 --dims HWC --channels RGB "
        "--reorder-channels BGR --permute 2,0,1 --canonical"
    )
    assert run(f"apply flat.parquet out.parquet --column t {flags}") == (
        0,
        "Wrote 1 file to out.parquet\n5 rows written, 0 of them nulled; 0 files kept, 0 removed\n",
        "",
    )
    result = pq.read_table("out.parquet")["t"]
    assert result.type.dim_names == ["C:B,G,R", "H", "W"]
    assert result.to_pylist() == as_lists(pixels()[..., ::-1].transpose(0, 3, 1, 2))


def test_a_saved_pipeline_brings_shards_into_line(run, tmp_path):
    (tmp_path / "rgb.json").write_text(
        ash.Pipeline().reorder_channels("RGB").to_json(), "utf-8-sig"
    )
    _, plans, _ = run("apply shards out --column t --pipeline rgb.json --dry-run")
    assert "0 passes" in plans
    assert "1 pass" in plans
    assert not (tmp_path / "out").exists()
    assert run("apply shards out --column t --pipeline rgb.json")[0] == 0
    assert pl.read_parquet("out")["t"].to_list() == as_lists(pixels()) * 2 + as_lists(
        pixels()[..., ::-1]
    )


@pytest.mark.parametrize(
    "text", ["8x9", "8 X 9", "(8, 9)", "[8,9]", "8\N{MULTIPLICATION SIGN}9", "8x9\x1f"]
)
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == [8, 9]


def test_show_draws_what_preview_draws(run):
    assert (
        run("show flat.parquet --column t -o grid.png --rows 3 --retype 4x6x3 --dims HWC")[0] == 0
    )
    np.testing.assert_array_equal(
        Image.open("grid.png"), pl.Series(images()).tensor.preview(rows=3)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("inspect absent.parquet", "no such file"),
        ("apply flat.parquet out.parquet --retype 72", "--column"),
        ("apply flat.parquet out.parquet --column t", "no steps"),
        ("apply flat.parquet out.parquet --column tt --retype 72", "Did you mean 't'"),
        ("apply flat.parquet out.parquet --column t --retype 8by9", "joined by x"),
        ("apply flat.parquet out.parquet --column t --retype 7x9", "has 72"),
        ("apply flat.parquet shards/a.parquet --column t --retype 72", "overwrite"),
        ("apply flat.parquet out.parquet --column t --pipeline absent.json", "absent.json"),
        ("apply flat.parquet out.parquet --column t --pipeline flat.parquet", "not valid JSON"),
        ("apply flat.parquet out.parquet --column t --pipeline p.json --canonical", "Use one"),
        ("show flat.parquet --column t -o grid.png", "retype"),
        ("show shards --column t -o grid.png", "earlier files"),
        ("show shards/a.parquet --column t -o grid.txt", ".png"),
    ],
)
def test_user_errors_are_one_line(run, line, message):
    status, _, errors = run(line)
    assert status in (1, 2)
    assert errors.count("\n") == 1
    assert message in errors


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.usefixtures("run")
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    command = [
        sys.executable,
        "-m",
        "arrowshape",
        *shlex.split("apply shards out --column t --permute CHW"),
    ]
    subprocess.run(command, stderr=terminal, env=clean_environment(), check=True, timeout=120)
    assert re.search(rb"100%.* 15/15 \[.*<.* rows/s\]", os.read(screen, 4096))
    os.close(screen)
    os.close(terminal)


@pytest.mark.skipif(sys.platform != "linux", reason="needs names of any bytes")
def test_names_stay_text(run):
    table = pa.table({"a  é\x1b[2J\nb": images()})
    with open(os.fsdecode(b"shards/\xff.parquet"), "wb") as file:  # noqa: PTH123
        pq.write_table(table, file)
    command = [sys.executable, "-m", "arrowshape", "inspect", "shards"]
    text = subprocess.check_output(command, env=clean_environment(PYTHONIOENCODING="ascii"))
    assert rb"\udcff.parquet" in text
    assert rb"a  \xe9\x1b[2J\nb: tensor" in text
    assert "'a  b'" in run("apply flat.parquet out.parquet --column 'a  b' --retype 72")[2]


@pytest.mark.parametrize(
    "header",
    [
        b"{'descr': '<f4', 'shape': (2,",
        b"{[]: 1}",
        b"{'descr': '<f4', 'fortran_order': False, 'shape': (9, 9)}",
    ],
)
def test_a_damaged_npy_header_is_one_line(run, tmp_path, header):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    status, _, errors = run("inspect a.npy")
    assert (status, errors.count("\n"), "damaged" in errors) == (1, 1, True)


@pytest.mark.parametrize(
    "target", ["flat.parquet", "shards/a.parquet", "flat.parquet/out.parquet", "out.csv"]
)
def test_a_dry_run_makes_the_real_runs_checks(run, target):
    line = f"apply flat.parquet {target} --column t --retype 72"
    assert run(f"{line} --dry-run") == run(line)
    assert run(line)[0] == 1
