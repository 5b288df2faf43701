"""Fixtures for every test. The helpers behind them are in harness.py."""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "devices")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and tests run side by side

# Under nohup, or in a shell's background, these are ignored, and the commands that tests signal would inherit that.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

from devices import board, device, phone  # noqa: E402, F401 (fixtures; NumPy must load after the lines above)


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


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """examples/custom_op, exported, with its plug-in built."""
    from custom_ops import export_example

    return export_example(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="session")
def _wrapper_folder(tmp_path_factory):
    from harness import ROOT, hexcast_json

    folder = tmp_path_factory.mktemp("wrapper")
    real = Path(hexcast_json("doctor")["qnn_folder"])
    sources = (ROOT / "tests/c/qnn_wrapper").glob("*.c")
    command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-I", ROOT / "src", *sources, "-ldl", "-o"]
    subprocess.run([*command, folder / "libQnnHtp.so"], check=True)
    (folder / "libQnnSystem.so").symlink_to(real / "libQnnSystem.so")
    return folder, real


@pytest.fixture
def wrap_qnn(_wrapper_folder, monkeypatch, tmp_path):
    """Puts tests/c/qnn_wrapper in QNN's place, with these settings. Returns its log: a line for each prepare."""

    def apply(**settings):
        monkeypatch.setenv("QNN_SDK_ROOT", str(_wrapper_folder[0]))
        monkeypatch.setenv("WRAPPED_QNN", str(_wrapper_folder[1]))
        log = tmp_path / "calls"
        log.write_text("")
        for name, value in (settings | {"log": log}).items():
            monkeypatch.setenv(f"WRAPPER_{name.upper()}", str(value))
        return log

    return apply
