"""Run a job's work on Ray. Ray is imported on use, and never started by importing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from arrowshape.errors import TensorError, import_extra
from arrowshape.support import cpus


class Actors:
    """One for each core or GPU. Each unpickles the function once, and so loads a model once."""

    def __init__(
        self, function: Callable[[Any], Any], *, on_gpus: bool, most: int | None = None
    ) -> None:
        self._ray = import_extra("ray", "ray")
        self._function, self._on_gpus, self._most = function, on_gpus, most
        self._all: list[Any] = []
        self._idle: list[Any] = []
        self._waiting: dict[object, tuple[Any, Callable[[Any], object] | None]] = {}

    def __len__(self) -> int:
        return len(self._all)

    def is_busy(self) -> bool:
        return any(done for _, done in self._waiting.values())

    def submit(self, argument: object, done: Callable[[Any], object]) -> None:
        """Hand over some work once an actor is idle. A later `wait` gives `done` its result."""
        if not self._all:
            self._start()
        while not self._idle:
            self.wait()
        actor = self._idle.pop()
        self._waiting[actor.__call__.remote(argument)] = actor, done

    def wait(self) -> None:
        """Return once an actor has started, or has finished some work."""
        ray = self._ray
        (finished,), _ = ray.wait(list(self._waiting))
        try:
            result = ray.get(finished)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, TensorError | OSError):
                raise cause from None
            raise TensorError(
                f"A Ray task failed ({cause or error}). Run the job again to finish it."
            ) from error
        actor, done = self._waiting.pop(finished)
        self._idle.append(actor)
        if done:
            done(result)

    def close(self) -> None:
        for actor in self._all:
            self._ray.kill(actor)

    def _start(self) -> None:
        ray, on_gpus = self._ray, self._on_gpus
        try:
            if not ray.is_initialized():
                ray.init()  # Joins the cluster at RAY_ADDRESS, if that is set.
        except ConnectionError as error:
            raise TensorError(
                f"Ray's cluster cannot be reached ({error}). Check RAY_ADDRESS."
            ) from error
        count = int(ray.cluster_resources().get("GPU" if on_gpus else "CPU", 0))
        if on_gpus and not count:
            raise TensorError(
                "Ray's cluster has no GPU. Add a node with one, or leave the device out."
            )
        # A GPU's actor decodes on that GPU's share of the cores of the poorest node that has any.
        nodes = [
            node["Resources"]
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("GPU")
        ]
        share = max(1, min(node.get("CPU", 0) // node["GPU"] for node in nodes)) if on_gpus else 1
        make = ray.remote(
            num_cpus=share, num_gpus=int(on_gpus), max_restarts=3, max_task_retries=3
        )(Worker)
        self._all = [
            make.remote(self._function, int(share))
            for _ in range(max(1, min(count, self._most or count)))
        ]
        # An actor gets work only once it has started, since the cluster may have no room for all.
        self._waiting = {actor.start.remote(): (actor, None) for actor in self._all}


class Worker:
    """What runs on Ray: a function, with the threads that it may use.

    As an actor it is made once, and so loads a model once. Ray would unpickle a function anew for
    each batch. Unpickling it imports arrowshape, which registers the types in that process.
    """

    def __init__(self, function: Callable[[Any], Any], threads: int | None = None) -> None:
        """By default it has a thread for each core that Ray assigned to it."""
        self._function, self._threads = function, threads

    def start(self) -> None:
        """A call of this returns once the actor runs."""

    def __call__(self, argument: Any) -> Any:
        context = import_extra("ray", "ray").get_runtime_context
        threads = self._threads or int(context().get_assigned_resources().get("CPU", 1))
        with cpus.limited_to(max(1, threads)):
            return self._function(argument)
