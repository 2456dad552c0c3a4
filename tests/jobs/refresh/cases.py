"""What `refresh` and `write_table` do on every store. A subclass gives the fixture `kind`."""

import datetime as dt
import random
import shutil
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import arrowshape as ash
from arrowshape.cli import main
from tests.helpers import photo_folder
from tests.io.tables import P, read, table_at, version_of
from tests.jobs.refresh.editors import editor_for

PAIR = ash.TensorSpec("float64", 2)
TOTAL = {"total": ("x", P.sum())}
COLOUR = {"colour": ("image", P.decode().mean(["H", "W"]))}


def pairs(ids, shift=0, **columns):
    """Give rows whose `x` is `[id + shift, 1]`."""
    ids = np.array(list(ids), np.int64)
    values = np.column_stack([ids + shift, np.ones(len(ids))])
    return pl.DataFrame({"id": ids, "x": ash.from_numpy(values), **columns})


class Scaler:
    """A model that records the rows that it is given, and fails on those in `bad`."""

    def __init__(self, factor, version="1"):
        self.factor, self.seen, self.bad = factor, [], set()
        self.pipeline = P.predict(self.scale, returns=PAIR, version=version)

    def scale(self, batch):
        if self.bad & set(batch[:, 0]):
            raise ConnectionError("no answer")
        self.seen += batch[:, 0].tolist()
        return batch * self.factor


def firsts(kind, feature):
    return [row and row[0] for row in read(table_at(kind))[feature].to_list()]


def refresh(rows, kind, features, **options):
    return ash.refresh(rows, table_at(kind), features, key="id", **options)


def is_open_to_others(file):
    folders = [folder for folder in file.parents if folder != Path()]
    may_enter = all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)
    return may_enter and bool(file.stat().st_mode & stat.S_IROTH)


class Models:
    def test_a_retry_gives_each_feature_its_own_models_values(self, kind):
        double, negate = Scaler(2), Scaler(-1)
        features = {"a": ("x", double.pipeline), "b": ("x", negate.pipeline)}
        negate.bad = {70}
        with pytest.raises(ash.TensorError, match="no answer"):
            refresh(pairs(range(80)), kind, features)
        negate.bad = set()
        refresh(pairs(range(80)), kind, features)
        assert firsts(kind, "a") == list(range(0, 160, 2))
        assert firsts(kind, "b") == list(range(0, -80, -1))

    def test_a_failure_names_the_feature_and_the_key(self, kind):
        model = Scaler(2)
        model.bad = {1037}
        with pytest.raises(ash.TensorError, match="feature 'big'.* key is 37, also alone") as error:
            refresh(pairs(range(60), shift=1000), kind, {"big": ("x", model.pipeline)})
        assert isinstance(error.value.__cause__, ConnectionError)

    def test_a_failure_that_no_row_causes_alone_names_no_key(self, kind):
        def only_one(batch):
            if len(batch) > 1:
                raise ValueError("too many")
            return batch

        features = {"y": ("x", P.predict(only_one, returns=PAIR, version="1"))}
        with pytest.raises(ash.TensorError, match="feature 'y'.*too many") as error:
            refresh(pairs(range(8)), kind, features)
        assert "key" not in str(error.value)

    def test_equal_inputs_are_computed_once(self, kind):
        model = Scaler(3)
        rows = pl.concat([pairs([4, 5])] * 50).with_columns(id=pl.int_range(100))
        assert refresh(rows, kind, {"y": ("x", model.pipeline)}, dry_run=True).computed == 2
        assert refresh(rows, kind, {"y": ("x", model.pipeline)}).computed == 2
        assert (sorted(model.seen), firsts(kind, "y")) == ([4, 5], [12, 15] * 50)

    def test_texts_reach_the_model_by_length(self, kind):
        calls = []

        def lengths(texts):
            calls.append([len(text) for text in texts])
            return np.array([[len(text), 0.0] for text in texts])

        sizes = random.Random(0).sample(range(1, 301), 300)
        rows = pl.DataFrame({"id": range(300), "text": ["a" * size for size in sizes]})
        pipeline = P.predict(lengths, returns=PAIR, version="1", batch_size=10)
        refresh(rows, kind, {"y": ("text", pipeline)})
        assert firsts(kind, "y") == sizes
        assert max(max(call) - min(call) for call in calls if len(call) == 10) == 9


class Lives:
    def test_a_feature_of_a_feature_runs_the_model_once(self, kind):
        model = Scaler(2)
        features = {"y": ("x", model.pipeline), "sum": ("y", P.sum()), "max": ("y", P.max())}
        refresh(pairs([1, 2, 3]), kind, features)
        assert sorted(model.seen) == [1, 2, 3]
        refresh(pl.concat([pairs([1, 2]), pairs([3], shift=7)]), kind, features)
        assert model.seen[3:] == [10]
        assert read(table_at(kind)).drop("y").rows() == [(1, 4, 2), (2, 6, 4), (3, 22, 20)]
        features["y"] = ("x", Scaler(10, version="2").pipeline)
        refresh(pairs([1, 2, 3]), kind, features)
        assert read(table_at(kind))["sum"].to_list() == [20, 30, 40]

    def test_a_new_derived_feature_reads_the_stored_one(self, kind):
        model = Scaler(2)
        refresh(pairs([1, 2]), kind, {"y": ("x", model.pipeline)})
        refresh(pairs([1, 2]), kind, {"y": ("x", model.pipeline), "sum": ("y", P.sum())})
        assert (len(model.seen), read(table_at(kind))["sum"].to_list()) == (2, [4, 6])

    def test_an_input_means_the_sources_column_first(self, kind):
        refresh(pairs([1]), kind, {"x": ("x", P.mul(10)), "sum": ("x", P.sum())})
        assert read(table_at(kind)).rows() == [(1, [10, 10], 2)]

    def test_a_feature_is_dropped_and_no_other_computed(self, kind):
        model = Scaler(2)
        kept = {"y": ("x", model.pipeline)}
        refresh(pairs([1, 2]), kind, kept | TOTAL)
        with pytest.raises(ash.TensorError, match="drop="):
            refresh(pairs([1, 2]), kind, kept)
        assert refresh(pairs([1, 2]), kind, kept, drop=["total"]).computed == 0
        version = version_of(kind)
        refresh(pairs([1, 2]), kind, kept, drop=["total", "never there"])
        assert (version_of(kind), len(model.seen)) == (version, 2)
        assert read(table_at(kind)).rows() == [(1, [2, 2]), (2, [4, 2])]

    def test_a_feature_dropped_by_the_store_needs_no_drop(self, kind):
        refresh(pairs([1, 2]), kind, {"y": ("x", P.mul(2))} | TOTAL)
        editor_for(kind, "t", random.Random(0)).drop("y")
        assert refresh(pairs([1, 2]), kind, TOTAL).computed == 0
        assert read(table_at(kind)).rows() == [(1, 2), (2, 3)]

    def test_a_new_name_keeps_the_values_unless_the_model_is_in_memory(self, kind):
        model = Scaler(2)
        refresh(pairs([1, 2]), kind, {"a": ("x", P.mul(3)), "b": ("x", model.pipeline)})
        renamed = {"c": ("x", P.mul(3)), "b": ("x", model.pipeline)}
        assert refresh(pairs([1, 2]), kind, renamed, drop=["a"]).computed == 0
        renamed = {"c": ("x", P.mul(3)), "d": ("x", Scaler(5).pipeline)}
        assert refresh(pairs([1, 2]), kind, renamed, drop=["b"]).computed == 2
        assert (firsts(kind, "c"), firsts(kind, "d")) == ([3, 6], [5, 10])

    def test_only_todays_rows_are_sent(self, kind):
        features = {"y": ("x", P.mul(2))}
        refresh(pairs([1, 2]), kind, features, missing="keep")
        report = refresh(pairs([2, 3], shift=10), kind, features, missing="keep")
        assert (report.added, report.changed, report.removed, report.kept) == (1, 1, 0, 1)
        refresh(pairs([4]), kind, features | TOTAL, missing="keep")
        assert firsts(kind, "y") == [2, 24, 26, 8]
        assert read(table_at(kind))["total"].to_list() == [None, None, None, 5]

    @pytest.mark.parametrize("dry_run", [False, True])
    def test_rows_that_stay_never_keep_an_old_recipes_values(self, kind, dry_run):
        refresh(pairs([1, 2]), kind, {"y": ("x", P.mul(2))})
        changed = {"y": ("x", P.mul(3))}
        with pytest.raises(ash.TensorError, match="another pipeline.* 1 rows.* key is 1"):
            refresh(pairs([2]), kind, changed, missing="keep", dry_run=dry_run)
        refresh(pairs([1, 2]), kind, changed, missing="keep")
        assert firsts(kind, "y") == [3, 6]

    @pytest.mark.parametrize(
        ("features", "options", "cause"),
        [
            (TOTAL, {"missing": "ignore"}, "'remove'.*'keep'"),
            (TOTAL, {"drop": ["total"]}, "also to hold"),
            (TOTAL, {"drop": [3]}, "drop"),
            (TOTAL, {"max_removed": 50}, "max_removed"),
            (TOTAL, {"max_removed": float("nan")}, "max_removed"),
            ({"a": ("b", P.sum()), "b": ("x", P.mul(2))}, {}, "earlier|before|after"),
            ({"a": ("a", P.sum())}, {}, "'a'"),
        ],
    )
    def test_a_bad_argument_writes_nothing(self, kind, features, options, cause):
        table, files = table_at(kind), {*Path().rglob("*")}
        with pytest.raises(ash.TensorError, match=cause):
            ash.refresh(pairs([1]), table, features, key="id", **options)
        assert {*Path().rglob("*")} == files


class Removals:
    @pytest.mark.parametrize("dry_run", [False, True])
    def test_removing_most_rows_must_be_meant(self, kind, dry_run):
        refresh(pairs(range(40)), kind, TOTAL)
        version = version_of(kind)
        with pytest.raises(ash.TensorError, match="21 of the 40.*max_removed"):
            refresh(pairs(range(19)), kind, TOTAL, dry_run=dry_run)
        with pytest.raises(ash.TensorError, match="11 of the 40"):
            refresh(pairs(range(29)), kind, TOTAL, dry_run=dry_run, max_removed=0)
        assert version_of(kind) == version
        assert refresh(pairs(range(30)), kind, TOTAL, max_removed=0, dry_run=True).removed == 10
        assert refresh(pairs(range(20)), kind, TOTAL, dry_run=True).removed == 20
        assert refresh(pairs([0]), kind, TOTAL, max_removed=1, dry_run=dry_run).removed == 39

    def test_rows_under_new_keys_have_only_moved(self, kind):
        refresh(pairs(range(40)), kind, TOTAL)
        report = refresh(pairs(range(100, 140), shift=-100), kind, TOTAL)
        assert (report.removed, report.added, report.computed) == (40, 40, 0)
        assert read(table_at(kind)).rows() == [(100 + row, row + 1) for row in range(40)]
        with pytest.raises(ash.TensorError, match="max_removed"):
            refresh(pairs(range(200, 240)), kind, TOTAL)

    def test_moved_rows_with_equal_inputs_and_several_features(self, kind):
        model = Scaler(2)
        features = {"y": ("x", model.pipeline), "most": ("y", P.max())} | TOTAL
        refresh(pairs(range(6), -(np.arange(6) % 2)), kind, features)  # 0, 0, 2, 2, 4, 4
        inputs = np.array([4, 0, 0, 0, 7, 2])
        ids = np.array([10, 11, 12, 13, 14, 3])
        report = refresh(pairs(ids, inputs - ids), kind, features)
        assert (report.added, report.removed, report.computed, model.seen[3:]) == (5, 5, 1, [7])
        expected = zip(ids, np.maximum(2 * inputs, 2), inputs + 1, strict=True)
        assert read(table_at(kind)).drop("y").rows() == sorted(expected)

    def test_a_bare_mount_point_empties_no_table(self, kind):
        photo_folder("photos", 1)
        photo_folder("photos/disk", 30, size=(2, 2))
        ash.refresh("photos", table_at(kind), COLOUR)
        shutil.rmtree("photos/disk")
        Path("photos/disk").mkdir()
        with pytest.raises(ash.TensorError, match="30 of the 31"):
            ash.refresh("photos", table_at(kind), COLOUR)
        assert len(read(table_at(kind), "path")) == 31


class Caches:
    @pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "flipped"])
    def test_a_lost_cache_costs_only_time(self, kind, harm, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("user").absolute()))
        Path("source").mkdir()
        for start in (0, 5):
            pairs(range(start, start + 5)).write_parquet(f"source/{start}.parquet")
        refresh("source", kind, TOTAL)
        (cache,) = Path().rglob("_arrowshape_cache*")
        data = cache.read_bytes()
        middle = len(data) // 2
        if harm == "deleted":
            cache.unlink()
        else:
            flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
            cache.write_bytes({"emptied": b"", "cut": data[:middle], "flipped": flipped}[harm])
        pairs(range(5, 11)).write_parquet("source/5.parquet")
        report = refresh("source", kind, TOTAL)
        assert (report.kept, report.computed) == (10, 1)
        assert read(table_at(kind))["total"].to_list() == list(range(1, 12))

    def test_staged_values_are_private_and_go_with_the_next_good_run(self, kind):
        model = Scaler(2)
        features = {"y": ("x", model.pipeline)}
        refresh(pairs([0]), kind, features)
        (table,) = Path().glob(f"t.{kind}" if kind != "iceberg" else "warehouse/*/t")
        table.chmod(0o700)
        model.bad = {90}
        with pytest.raises(ash.TensorError, match="no answer"):
            refresh(pairs(range(100)), kind, features)
        staged = [*Path().rglob(".*staged/*")]
        assert staged
        assert not any(map(is_open_to_others, staged))
        refresh(pairs([0]), kind, features)
        assert not [*Path().rglob(".*staged")]


class Appends:
    @pytest.mark.parametrize(
        ("held", "sent"),
        [
            (pl.Series([12]), pl.Series(["007"])),
            (pl.Series(["12"]), pl.Series([7])),
            (pl.Series([12]), pl.Series([7.5])),
            (pl.Series([12], dtype=pl.Int32), pl.Series([1 << 40])),
            (pl.Series([0.5], dtype=pl.Float32), pl.Series([0.1])),
            (pl.Series([0.5]), pl.Series([(1 << 53) + 1])),
            (pl.Series([True]), pl.Series([2])),
            (pl.Series([dt.date(2026, 1, 1)]), pl.Series([dt.datetime(2026, 1, 1, 12)])),
            (
                pl.Series([dt.datetime(2026, 1, 1)], dtype=pl.Datetime("ns")),
                pl.Series([dt.datetime(1500, 1, 1)]),
            ),
            (pl.Series([[1]]), pl.Series([[1.5]])),
            (pl.Series([{"a": 1}]), pl.Series([{"a": 1, "b": 2}])),
            (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Enum(["a", "b"]))),
        ],
        ids=lambda column: str(column.dtype)[:12],
    )
    def test_an_append_changes_no_value(self, kind, held, sent):
        ash.write_table(pl.DataFrame({"id": 1, "value": held}), table_at(kind))
        with pytest.raises(ash.TensorError, match="'value'"):
            ash.write_table(pl.DataFrame({"id": 2, "value": sent}), table_at(kind), mode="append")
        assert read(table_at(kind))["value"].to_list() == held.to_list()

    def test_an_append_takes_other_types_that_hold_the_same_values(self, kind):
        ash.write_table(pairs([1], n=pl.Series([1], dtype=pl.Int32), w=0.25), table_at(kind))
        later = pl.DataFrame({"id": 2, "x": None, "n": 7, "w": pl.Series([0.5], dtype=pl.Float32)})
        ash.write_table(later, table_at(kind), mode="append")
        assert read(table_at(kind)).rows() == [(1, [1, 1], 1, 0.25), (2, None, 7, 0.5)]

    def test_an_empty_table_keeps_its_columns(self, kind):
        colours = ash.from_numpy(np.ones((1, 3), "uint8"), dims="C", channels="RGB")
        rgb = pl.DataFrame({"id": 1, "c": colours})
        ash.write_table(rgb.clear(), table_at(kind))
        bgr = rgb.with_columns(ash.col("c").tensor.reorder_channels("BGR"))
        for other in (bgr, rgb.drop("c")):
            with pytest.raises(ash.TensorError):
                ash.write_table(other, table_at(kind), mode="append")
        assert read(table_at(kind)).schema == rgb.schema

    @pytest.mark.parametrize(
        "column",
        [
            pl.Series("_arrowshape_mine", [1]),
            pl.Series("", [1]),
            pl.Series("wide", [1], dtype=pl.Int128),
        ],
        ids=["our prefix", "no name", "Int128"],
    )
    def test_a_column_that_would_not_come_back_is_refused(self, kind, column):
        with pytest.raises(ash.TensorError, match=column.name or "name"):
            ash.write_table(pl.DataFrame({"id": [1], column.name: column}), table_at(kind))

    def test_a_time_of_day_is_appended(self, kind):
        rows = pa.table({"id": [1], "at": [dt.time(1, 2, 3, 4)]})
        for mode in ("overwrite", "append"):
            ash.write_table(rows, table_at(kind), mode=mode)
        assert read(table_at(kind))["at"].to_list() == [dt.time(1, 2, 3, 4)] * 2


class Commands:
    def test_the_commands(self, kind, capsys):
        if kind == "iceberg":
            pytest.skip("An Iceberg table has no path.")
        target = f"t.{kind}"
        ash.refresh(pairs(range(30)), target, {"old": ("x", P.max())}, key="id")
        Path("sum.json").write_text(P.sum().to_json())
        job = ["--key", "id", "--column", "x", "--into", "total", "--pipeline", "sum.json"]

        def run(*options):
            pairs([40]).write_parquet("rows.parquet")
            return main(["refresh", "rows.parquet", target, *job, *options])

        assert run("--drop", "old") == 1
        assert "--max-removed" in capsys.readouterr().err
        assert run("--drop", "old", "--missing", "keep") == 0
        assert read(target).shape == (31, 2)
        assert run("--max-removed", "1") == 0
        assert read(target).rows() == [(40, 41)]

    def test_inspect_and_show_read_a_table(self, kind, capsys):
        if kind == "iceberg":
            pytest.skip("An Iceberg table has no path.")
        photo_folder("photos", 2)
        ash.refresh("photos", f"t.{kind}", {"small": ("image", P.decode().resize(H=4, W=6))})
        assert main(["inspect", f"t.{kind}"]) == 0
        listing = capsys.readouterr().out
        assert "4x6x3" in listing
        assert "_arrowshape" not in listing
        assert main(["show", f"t.{kind}", "--column", "small", "-o", "sheet.png"]) == 0
        assert Path("sheet.png").stat().st_size


class EveryStore(Models, Lives, Removals, Caches, Appends, Commands):
    pass
