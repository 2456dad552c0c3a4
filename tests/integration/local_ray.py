"""Start a Ray that cannot reach beyond loopback."""

import os
from contextlib import contextmanager
from pathlib import Path


def require_loopback():
    has_routes = len(Path("/proc/net/route").read_text().splitlines()) > 1
    prepared = (Path.home() / "ray_bootstrap_config.yaml").exists()
    if has_routes or not prepared or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise RuntimeError("This is only started without a network. Run it under .ci/loopback.")


@contextmanager
def local_ray(cpus=2):
    require_loopback()
    import ray

    context = ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=1_000_000_000,
        _node_ip_address="127.0.0.1",
    )
    try:
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield context.address_info["gcs_address"]
    finally:
        ray.shutdown()
