"""The library as a guest in another program: it ends nothing, prints nothing and leaves nothing behind."""

import ctypes
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import BUILD, NPU, ROOT, children, hexcast, hexcast_json, needs_emulator

MODEL = ROOT / "tests/cases/torch_versions/torch_2.13/model.pt2"
PIXELS, RESULTS = 3 * 6 * 9, 5
RUDE = re.compile(
    r"abort|(quick)?_?[eE]xit|assert.*|raise|(sig)?longjmp|signal|sigaction|system|popen|setlocale|chdir|umask"
    r"|std(out|err)|v?[fd]?printf|f?puts|f?putc|putchar|fwrite|perror|psignal|v?(err|warn)x?|error|v?syslog"
)


@pytest.mark.parametrize("name", ["libhexcast.so", "libhexcast-compiler.so"])
def test_the_library_calls_nothing_that_ends_prints_or_changes_the_process(name):
    listing = subprocess.check_output(
        ["nm", "-D", "--undefined-only", "--format=just-symbols", BUILD / name], text=True
    )
    symbols = {re.sub(r"^__|_chk$|_unlocked$", "", symbol.partition("@")[0]) for symbol in listing.split()}
    assert "vsnprintf" in symbols
    if "compiler" in name:
        symbols.discard("longjmp")  # how libjpeg and libpng report an error, which never leaves their decoder
    assert not list(filter(RUDE.fullmatch, symbols))


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("length", ctypes.c_int64))


@contextmanager
def loaded(library, path):
    """Gives a function that runs the program and returns its first result."""
    program, session, error = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(9000)
    pixels, results, size = (ctypes.c_float * PIXELS)(*range(PIXELS)), (ctypes.c_float * RESULTS)(), ctypes.c_size_t

    def check(status):
        if status:
            raise RuntimeError(error.raw[4:].partition(b"\0")[0].decode())

    def run():
        given = Buffer(ctypes.addressof(pixels), ctypes.sizeof(pixels))
        outputs = (Buffer * 2)(Buffer(ctypes.addressof(results), ctypes.sizeof(results)))
        check(library.hx_session_run(session, size(0), ctypes.byref(given), size(1), outputs, size(2), error))
        return bytes(results)

    try:
        check(library.hx_program_load_file(bytes(path), None, ctypes.byref(program), error))
        check(library.hx_session_create(program, None, ctypes.byref(session), error))
        yield run
    finally:
        library.hx_session_destroy(session)
        library.hx_program_destroy(program)


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(BUILD / "libhexcast.so")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    def compiled(engine):
        if not (path := folder / f"{engine}.hxp").exists():
            hexcast("compile", MODEL, "-o", path, "--no-verify", *(NPU if engine == "emulator" else ()))
        return path

    return compiled


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The working and temporary folder, which must stay empty."""
    monkeypatch.setenv("QNN_SDK_ROOT", hexcast_json("doctor", status=None).get("qnn_folder") or "")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


def resident_kb():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def holdings(program):
    count = {name: len(list(Path("/proc/self", name).iterdir())) for name in ("fd", "task")}
    return count, children(), str(program) in Path("/proc/self/maps").read_text()


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    ("engine", "cycles"),
    [
        ("cpu", 1000),
        pytest.param("emulator", 2, marks=needs_emulator),
        pytest.param("emulator", 100, marks=[needs_emulator, pytest.mark.slow]),
    ],
)
def test_loading_and_unloading_keep_nothing(library, programs, capfd, engine, cycles):
    def cycle():
        with loaded(library, programs(engine)) as run:
            return run()

    expected = cycle()
    held, kb = holdings(programs(engine)), resident_kb()
    assert all(cycle() == expected for _ in range(cycles))
    growth_kb = resident_kb() - kb
    assert holdings(programs(engine)) == held
    assert growth_kb < 256
    assert capfd.readouterr() == ("", "")


@needs_emulator
@pytest.mark.usefixtures("scratch")
def test_a_worker_that_dies_is_reaped_and_replaced(library, programs):
    before = children()
    with loaded(library, programs("emulator")) as run:
        expected = run()
        (worker,) = children() - before
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(RuntimeError, match="stopped from outside"):
            run()
        assert children() == before
        assert run() == expected
    assert children() == before


@needs_emulator
@pytest.mark.usefixtures("scratch")
def test_emulators_run_side_by_side(library, programs):
    def results(path):
        with loaded(library, path) as run:
            return {run() for _ in range(3)}

    paths = [programs("emulator"), programs("cpu")]
    alone = [results(path) for path in paths]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(results, paths * 2)) == alone * 2
