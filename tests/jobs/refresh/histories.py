"""Random histories of a feature table. After each run, the table must equal NumPy's answer.

Between runs, and during them, a history changes the source, the models, the features and the
target. Some runs fail, and some are killed. The source's own library says what the source holds.
"""

import itertools
import os
import pickle
import signal
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa

import arrowshape as ash
from tests.helpers import start_python
from tests.io.tables import table_at
from tests.jobs.refresh.editors import editor_for

VECTOR = ash.Pipeline().retype(3)
EDITED = -1
"""The first value of a feature that someone edited. In any other, that is the model's factor."""


@dataclass
class Job:
    """All that a run is given but its tables. The first value of each input is 1."""

    factors: dict = field(default_factory=lambda: {"a": 2, "b": 3})
    """Each model multiplies by its factor."""
    versions: dict = field(default_factory=lambda: {"a": 1, "b": 1})
    is_b_wide: bool = False
    """Whether the feature `b` is cast to float64."""
    columns: tuple = ("label",)
    negated_name: str | None = None
    """The name of a feature that has no model."""
    is_derived: bool = False
    """Whether there is a feature `doubled`, which is made from `a`."""
    drop: tuple = ()
    missing: str = "remove"

    def all_factors(self):
        negated = {self.negated_name: -2} if self.negated_name else {}
        doubled = {"doubled": 2 * self.factors["a"]} if self.is_derived else {}
        return self.factors | negated | doubled

    def run(self, source, target, on_call=lambda name: None, **options):
        def model(name):
            def multiplied(batch):
                on_call(name)
                return batch * np.float32(self.factors[name])

            spec, version = ash.TensorSpec("float32", 3), str(self.versions[name])
            return VECTOR.predict(multiplied, returns=spec, version=version)

        features = {"a": ("x", model("a"))}
        features["b"] = "x", model("b").cast("float64") if self.is_b_wide else model("b")
        if self.negated_name:
            features[self.negated_name] = "x", VECTOR.mul(-2)
        if self.is_derived:
            features["doubled"] = "a", ash.Pipeline().mul(2)
        if self.drop or self.missing != "remove":
            options |= {"drop": self.drop, "missing": self.missing}
        return ash.refresh(source, target, features, key="id", columns=self.columns, **options)


class History:
    def __init__(self, source, target, seed):
        """The target "own" is the source itself, which is then a Lance table."""
        self.random, self.job, self.log = Random(seed), Job(), []
        self.numbers = itertools.count(100)
        self.source = editor_for(source, "source", self.random)
        self.is_in_place = target == "own"
        self.target = self.source if self.is_in_place else editor_for(target, "t", self.random)
        self.source.write(self.new_rows(range(12)))
        if self.is_in_place:
            self.job.columns = ()

    def live(self, runs, kills=0):
        killed = self.random.sample(range(1, runs), kills)
        for number in range(runs):
            for _ in range(self.random.randint(0, 3) if number else 0):
                self.happen(self.random.choice(self.events()))
            trouble = self.random.choice([None, None, self.fail_a_run, self.disturb_a_run])
            if trouble := self.kill_a_run if number in killed else trouble:
                self.happen(self.random.choice([self.add_rows, self.retrain]))
                self.happen(trouble)
            self.happen(self.finish_a_run)

    def happen(self, event):
        self.log.append(event.__name__)
        try:
            event()
        except BaseException as error:
            error.add_note(f"After {', '.join(self.log)}")
            raise

    def events(self):
        of_the_job = [self.retrain, self.retype_feature, self.toggle_derived]
        of_the_job += [self.rename_feature, self.drop_feature]
        if not self.is_in_place:
            of_the_job += [self.toggle_label, self.toggle_missing]
        return [*self.data_events(), *of_the_job, self.drop_a_column, self.delete_the_cache]

    def data_events(self):
        return [
            *(self.add_rows, self.change_inputs, self.change_label, self.move_row),
            *(self.remove_row, self.swap_columns, self.compact_source, self.roll_back_source),
            *(self.edit_value, self.delete_from_target, self.insert_into_target),
            *(self.compact_target, self.roll_back_target, self.configure_target),
        ]

    # The source

    def new_rows(self, ids):
        # Some inputs are null, and some are equal.
        seconds = [self.random.choice([None, 0, *[next(self.numbers)] * 6]) for _ in ids]
        vectors = [None if second is None else [1, second, 5] for second in seconds]
        return pa.table(
            {
                "id": pa.array(ids, pa.int64()),
                "x": pa.array(vectors, pa.list_(pa.float32())),
                "label": pa.array([next(self.numbers) for _ in ids], pa.int64()),
                "spare": pa.array([next(self.numbers) for _ in ids], pa.int64()),
            }
        )

    def some_row(self, editor):
        rows = editor.read().sort_by("id") if editor.exists() else ()
        return rows.slice(self.random.randrange(len(rows)), 1) if len(rows) else None

    def with_value(self, row, name, value):
        column = pa.array([value], getattr(row[name].type, "storage_type", row[name].type))
        position = row.column_names.index(name)
        return row.set_column(position, row.field(position), column.cast(row[name].type))

    def add_rows(self):
        rows = self.new_rows([next(self.numbers) for _ in range(self.random.randint(1, 4))])
        self.source.append(rows)

    def change_inputs(self):
        if row := self.some_row(self.source):
            self.source.upsert(self.with_value(row, "x", [1, next(self.numbers), 6]))

    def change_label(self):
        if row := self.some_row(self.source):
            self.source.upsert(self.with_value(row, "label", next(self.numbers)))

    def move_row(self):
        if row := self.some_row(self.source):
            self.source.append(self.with_value(row, "id", next(self.numbers)))
            self.source.delete(row["id"].to_pylist())

    def remove_row(self):
        if len(self.source.read()) > 3:
            self.source.delete(self.some_row(self.source)["id"].to_pylist())

    def swap_columns(self):
        self.source.swap("label", "spare")

    def compact_source(self):
        self.source.compact()

    def roll_back_source(self):
        self.source.roll_back()

    # The target

    def edit_value(self):
        row = self.some_row(self.target)
        if row and "a" in row.column_names and self.copies_of(row) == 1:
            self.target.upsert(self.with_value(row, "a", [EDITED, 0, 0]))

    def copies_of(self, row):
        return self.target.read()["id"].to_pylist().count(row["id"][0].as_py())

    def delete_from_target(self):
        if (row := self.some_row(self.target)) and len(self.target.read()) > 3:
            self.target.delete(row["id"].to_pylist())

    def insert_into_target(self):
        """Copy a row, under its own key or another."""
        if row := self.some_row(self.target):
            may_repeat = not self.is_in_place and self.job.missing == "remove"
            if not may_repeat or self.random.random() < 0.5:
                row = self.with_value(row, "id", next(self.numbers))
            self.target.append(row)

    def compact_target(self):
        if self.target.exists():
            self.target.compact()

    def roll_back_target(self):
        if self.target.exists():
            self.target.roll_back()

    def configure_target(self):
        if self.target.exists():
            self.target.configure()

    def drop_a_column(self):
        if "b" in self.target.read().column_names:
            self.target.drop("b")

    def delete_the_cache(self):
        for folder in (Path(), Path(os.environ["XDG_CACHE_HOME"])):
            for file in folder.rglob("_arrowshape_cache*"):
                file.unlink()

    # The job

    def retrain(self, name=None):
        """The two models often share a version, which must not make them one."""
        name = name or self.random.choice(list(self.job.factors))
        self.job.factors[name] = next(self.numbers)
        self.job.versions[name] += 1

    def retype_feature(self):
        self.job.is_b_wide = not self.job.is_b_wide
        self.retrain("b")

    def toggle_label(self):
        self.job.columns = () if self.job.columns else ("label",)
        self.note_what_is_gone()

    def toggle_missing(self):
        self.job.missing = "keep" if self.job.missing == "remove" else "remove"

    def toggle_derived(self):
        self.job.is_derived = not self.job.is_derived
        self.note_what_is_gone()

    def rename_feature(self):
        self.job.negated_name = "minus" if self.job.negated_name == "negated" else "negated"
        self.note_what_is_gone()

    def drop_feature(self):
        self.job.negated_name = None
        self.note_what_is_gone()

    def note_what_is_gone(self):
        """A rollback may bring a column back, so every run names all that are not wanted."""
        optional = ["negated", "minus", "doubled", *([] if self.is_in_place else ["label"])]
        wanted = {*self.job.all_factors(), *self.job.columns}
        self.job.drop = tuple(name for name in optional if name not in wanted)

    # Runs

    def held(self):
        if not self.target.exists():
            return []
        rows = ash.scan_table(self.target.given()).collect().to_dicts()
        return sorted(rows, key=lambda row: (row["id"], repr(row)))

    def answer(self):
        """Give the rows that the source calls for."""
        rows = sorted(self.source.read().to_pylist(), key=lambda row: row["id"])
        carried = ["id", "x", "label", "spare"] if self.is_in_place else ["id", *self.job.columns]
        return [
            {name: row[name] for name in carried}
            | {
                name: row["x"] and (np.float32(row["x"]) * np.float32(factor)).tolist()
                for name, factor in self.job.all_factors().items()
            }
            for row in rows
        ]

    def run(self, on_call=lambda name: None, **options):
        """Give the report, or `None` if the run was rightly refused."""
        try:
            return self.job.run(self.source.given(), self.target.given(), on_call, **options)
        except ash.TensorError as error:
            if "max_removed" in str(error) and "max_removed" not in options:
                return self.run(on_call, max_removed=1, **options)
            if 'missing="keep"' not in str(error):
                raise
            assert any(map(self.is_of_another_model, self.absent_rows()))
            return None

    def absent_rows(self):
        keys = set(self.source.read()["id"].to_pylist())
        return [row for row in self.held() if row["id"] not in keys]

    def is_of_another_model(self, row):
        """A null or an edited value does not show its model, so it may be."""
        factors = self.job.all_factors().items()
        return any(name in row and (row[name] or [0])[0] != factor for name, factor in factors)

    def finish_a_run(self):
        before = self.held()
        absent = self.absent_rows() if self.job.missing == "keep" else []
        planned = self.run(dry_run=True)
        assert self.held() == before
        if (report := self.run()) is None:
            assert (planned, self.held()) == (None, before)
            self.job.missing = "remove"
            self.finish_a_run()
            return
        assert report == planned
        self.check(absent)
        again = self.run()
        assert (again.kept, again.computed) == (len(self.held()), 0)

    def check(self, absent):
        keys = {row["id"] for row in absent}
        assert [row for row in self.held() if row["id"] not in keys] == self.answer()
        stayed = [row for row in self.held() if row["id"] in keys]
        assert [row["id"] for row in stayed] == [row["id"] for row in absent]
        for name, factor in self.job.all_factors().items():
            assert {(row[name] or [factor])[0] for row in stayed} <= {factor, EDITED}
        for name in {"label", *self.job.factors} & {*self.job.columns, *self.job.factors}:
            values = [sorted(repr(row.get(name)) for row in rows) for rows in (stayed, absent)]
            assert values[0] == values[1]

    def fail_a_run(self):
        """One model fails, after the other may have given its values."""

        def fail(name):
            if name == "b":
                raise ConnectionError("the server is down")

        before = self.held()
        try:
            self.run(fail)
        except ash.TensorError as error:
            assert "the server is down" in str(error)  # noqa: PT017  It may need no model.
            assert self.held() == before

    def disturb_a_run(self):
        """It may fail, or commit what it read. The next run must put either right."""
        waiting = [self.random.choice(self.data_events())]

        def disturb(name):
            while waiting:
                self.happen(waiting.pop())

        try:
            self.job.run(self.source.given(), self.target.given(), disturb)
        except ash.TensorError as error:
            self.log.append(f"({error})")

    def kill_a_run(self):
        before = self.held()
        absent = self.absent_rows() if self.job.missing == "keep" else []
        source = None if self.source.kind == "iceberg" else self.source.given()
        target = (self.target.kind, self.target.name)
        Path("job").write_bytes(pickle.dumps((self.job, source, target)))
        code = f"import {__name__} as own; own.run_until_killed(int(sys.argv[1]))"
        process = start_python(code, self.random.randrange(120))
        errors = process.communicate()[1]
        assert process.returncode in (0, -signal.SIGKILL) or "TensorError" in errors, errors
        if self.held() != before:
            self.check(absent)


def run_until_killed(calls_left):
    """Die at some call of a function that writes, after the first call of a model."""
    job, source, target = pickle.loads(Path("job").read_bytes())
    is_armed = threading.Event()

    def count(frame, event, _):
        nonlocal calls_left
        is_watched = Path(frame.f_code.co_filename).stem in (*target[:1], "atomic", "staging")
        if event == "call" and is_watched and is_armed.is_set():
            calls_left -= 1
            if calls_left < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(count)
    sys.setprofile(count)
    source = table_at("iceberg", "source") if source is None else source
    job.run(source, table_at(*target), lambda name: is_armed.set())
