"""Where a feature's pieces are computed: in this process, or by Ray's actors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

import pyarrow as pa

from arrowshape.errors import TensorError, quoted
from arrowshape.jobs.on_ray import Actors
from arrowshape.jobs.refresh.definitions import Definition
from arrowshape.jobs.refresh.features import Computed, Failed, Feature
from arrowshape.jobs.refresh.job import Job
from arrowshape.pipeline import steps_of, with_devices

Done = Callable[[Computed | Failed], None]


class Engine(Protocol):
    @property
    def workers(self) -> int:
        """How many pieces may be under way while `submit` returns."""

    def submit(self, feature: Feature, rows: pa.Table, done: Done) -> None:
        """`done` is called on this thread, within this or a later `submit` or `wait`."""

    def wait(self) -> None:
        """Return once some piece is done."""

    def close(self) -> None: ...


class LocalEngine:
    workers = 0

    def submit(self, feature: Feature, rows: pa.Table, done: Done) -> None:
        done(feature.compute(rows))

    def wait(self) -> None:
        raise RuntimeError("no piece is ever left under way")

    def close(self) -> None:
        pass


class RayEngine:
    """The actors start only if there is work, and serve the whole run."""

    def __init__(self, job: Job, features: Mapping[str, Feature]) -> None:
        pipelines = [definition.pipeline for definition in job.definitions.values()]
        devices = {
            step["device"] for steps in map(steps_of, pipelines) for step in steps if step.resources
        }
        # Each actor sees one GPU, whatever its number on the node.
        placed = {
            name: Definition(
                input, with_devices(pipeline, lambda given: given and given.partition(":")[0])
            )
            for name, (input, pipeline) in job.definitions.items()
        }
        digests = {name: feature.file_digests for name, feature in features.items()}
        self._actors = Actors(
            _FeatureComputer(placed, digests), on_gpus=bool(devices - {None, "cpu"})
        )
        self.wait, self.close = self._actors.wait, self._actors.close

    @property
    def workers(self) -> int:
        return len(self._actors)

    def submit(self, feature: Feature, rows: pa.Table, done: Done) -> None:
        # A pickled slice would carry all of the buffers that it is a part of.
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write_table(rows)
        self._actors.submit((feature.name, sink.getvalue()), done)


class _FeatureComputer:
    """Plans each feature once in an actor, and so holds its models as the driver does."""

    def __init__(
        self, definitions: Mapping[str, Definition], file_digests: Mapping[str, list[str]]
    ) -> None:
        self._definitions, self._file_digests = definitions, file_digests
        self._features: dict[str, Feature] = {}

    def __call__(self, piece: tuple[str, pa.Buffer]) -> Computed | Failed:
        name, rows = piece[0], pa.ipc.open_stream(piece[1]).read_all()
        if name not in self._features:
            feature = Feature(name, self._definitions[name], rows.schema, {})
            if feature.file_digests != self._file_digests[name]:
                raise TensorError(
                    f"A worker has another file for the model of {quoted(name)} than the run "
                    "started with. Give every node the same file, and run the job again."
                )
            self._features[name] = feature
        return self._features[name].compute(rows)
