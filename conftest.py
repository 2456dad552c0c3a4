"""Settings shared by the tests and by the docstrings' examples."""

import os

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, settings

import arrowshape as ash

pytest.register_assert_rewrite("tests.helpers", "tests.jobs.refresh.cases", "tests.io.tables")

_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=150, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=20_000, derandomize=True, **_UNTIMED)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace, request):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["folder"] = request.getfixturevalue("tmp_path")
    pixels = np.arange(144, dtype="uint8").reshape(2, 4, 6, 3)
    images = pl.Series("image", ash.from_numpy(pixels, dims="HWC", channels="RGB"))
    doctest_namespace.update(np=np, pl=pl, pa=pa, ash=ash, images=images)


@pytest.fixture(autouse=True)
def _own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(params=["numpy", "compiled"])
def kernels(request, monkeypatch):
    """Run a test on the NumPy path and on the compiled one."""
    monkeypatch.setenv("ARROWSHAPE_KERNELS", request.param)
