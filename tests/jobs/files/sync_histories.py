"""Random histories of a feature store, in any file system, with a job that may be killed."""

import itertools
import multiprocessing
import os
import posixpath
import random
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector

import arrowshape as ash
from tests.helpers import ROOT, clean_environment

NAMES = ["a.parquet", "b.parquet", "day=1/a.parquet", "day=1/[x].parquet", "day=2/h=1/c.parquet"]
_CHANGES = ("os.link", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.setxattr", "os.chmod")


def pipelines(scale):
    return {"x": ash.Pipeline().retype(2).mul(scale)}


class Store:
    """A source folder, a target folder, and in plain Python what the target is to hold."""

    def __init__(self, filesystem, root, seed):
        self.filesystem, self.root = filesystem, root
        self.random, self.scale = random.Random(seed), 2
        self._ids, self._files = itertools.count(), {}

    def live_a_day(self):
        for _ in range(self.random.randint(1, 3)):
            name, free = self.random.choice(NAMES), sorted({*NAMES} - {*self._files})
            event = self.random.choice(["rewrite", "rename", "delete", "retrain"])
            if name not in self._files or event == "rewrite":
                self._write(name, list(itertools.islice(self._ids, self.random.randint(0, 3))))
            elif event == "rename" and free:
                self._write(self.random.choice(free), self._delete(name))
            elif event == "delete" and len(self._files) > 1:
                self._delete(name)
            elif event == "retrain":
                self.scale += 1

    def expected(self):
        return {
            name: [[row_id * self.scale, self.scale] for row_id in ids]
            for name, ids in self._files.items()
        }

    def target(self):
        """Reading fails on a file that is not whole."""
        found = {}
        for name in self.listing():
            if name.startswith("out/"):
                with self.filesystem.open_input_file(f"{self.root}/{name}") as file:
                    found[name.removeprefix("out/")] = pq.ParquetFile(file).read()["x"].to_pylist()
        return found

    def listing(self):
        found = self.filesystem.get_file_info(FileSelector(self.root, recursive=True))
        return sorted(
            posixpath.relpath(f"/{info.path}", f"/{self.root}") for info in found if info.is_file
        )

    def check_synced(self):
        assert self.target() == self.expected()
        assert self.listing() == sorted(f"{a}/{b}" for a in ("out", "raw") for b in self._files)

    def _write(self, name, ids):
        path = f"{self.root}/raw/{name}"
        self.filesystem.create_dir(posixpath.dirname(path))
        rows = pa.array([[row_id, 1] for row_id in ids], pa.list_(pa.float32()))
        with self.filesystem.open_output_stream(path) as file:
            pq.write_table(pa.table({"x": rows}), file)
        self._files[name] = ids

    def _delete(self, name):
        self.filesystem.delete_file(f"{self.root}/raw/{name}")
        return self._files.pop(name)


def live(store, run, run_count):
    """`run(scale, kill_at)` says if the job finished. Give the number of kills."""
    kills = 0
    for _ in range(run_count):
        store.live_a_day()
        before, after = store.target(), store.expected()
        if not run(store.scale, store.random.randint(1, 14)):
            kills += 1
            now = store.target()
            assert all(rows in (before.get(name), after.get(name)) for name, rows in now.items())
            # No row is missing meanwhile: nothing goes until all that replaces it is there.
            assert now.keys() >= before.keys() or now.items() >= after.items()
            if store.random.random() < 0.5:
                continue  # The source changes again before any job finishes.
            assert run(store.scale, 0)
        store.check_synced()
    return kills


@contextmanager
def killable_jobs(source, target, started=lambda pid, kill_at: None):
    """Each job is a fork of one process, which spares the imports."""
    command = [sys.executable, "-m", "tests.jobs.files.sync_histories", source, target]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = clean_environment(ARROWSHAPE_KERNELS="numpy")
    with (
        subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as server,
        closing(server.stdin),
    ):

        def run(scale, kill_at):
            print(scale, kill_at, file=server.stdin)
            started(int(server.stdout.readline()), kill_at)
            print(file=server.stdin)
            status = int(server.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return status == 0

        yield run


def _job(source, target, scale, kill_at):
    changes = itertools.count(1)

    def count(event, _):
        if event in _CHANGES and next(changes) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    ash.transform_file(source, target, pipelines(scale), sync=True)


def _serve(source, target):
    context = multiprocessing.get_context("fork")
    while line := sys.stdin.readline():
        ready = context.Event()

        def work(line=line, ready=ready):
            ready.wait()
            _job(source, target, *map(int, line.split()))

        child = context.Process(target=work)
        child.start()
        print(child.pid, flush=True)
        sys.stdin.readline()
        ready.set()
        child.join()
        print(child.exitcode, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
