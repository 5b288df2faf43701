"""Fixtures for every test. The helpers behind them are in harness.py."""

import itertools
import os

import pytest

pytest.register_assert_rewrite("harness")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and tests run side by side


@pytest.fixture(scope="session", autouse=True)
def _session_cache_folder(tmp_path_factory):
    """Keeps fixtures that outlive a test out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEXCAST_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """An empty HEXCAST_CACHE_DIR, so that no test reuses a graph that another prepared."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HEXCAST_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def export(tmp_path):
    """harness.export_case into a new folder, with PyTorch seeded: `export(module, (x,)).check(*flags, min_db=30)`."""
    import torch

    from harness import export_case

    torch.manual_seed(0)
    numbers = itertools.count()
    return lambda *args, **options: export_case(tmp_path / f"case{next(numbers)}", *args, **options)
