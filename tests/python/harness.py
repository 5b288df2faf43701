"""Drives the hexcast command, and turns PyTorch modules into cases for it.

A case is a folder with model.pt2, inputs.safetensors and the expected.safetensors that PyTorch gave.
"""

import json
import math
import os
import platform
import pty
import re
import signal
import subprocess
import time
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEXCAST_BUILD", ROOT / "build")).resolve()
HEXCAST = BUILD / "hexcast"
NPU = ("--soc", "SM8650")
EXACT_DB = 999.0

# Qualcomm ships its emulator for x86-64 Linux alone. There, a missing library fails the test.
needs_emulator = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the HTP emulator needs x86-64 Linux"
)


def hexcast(*arguments, status=0, binary=HEXCAST, env=None, cwd=None, timeout=900):
    """Runs the command and checks its exit status, unless that is None. `env` adds to the environment."""
    command = [str(word) for word in (binary, *arguments)]
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        timeout=timeout,
        check=False,
    )
    assert status in (None, done.returncode), f"{' '.join(command)} exited {done.returncode}:\n{done.stderr}"
    return done


def hexcast_json(*arguments, **options):
    """The object that the command prints under --json."""
    return json.loads(hexcast(*arguments, "--json", **options).stdout)


def hexcast_error(*arguments, status=1, **options):
    """The `code` and `message` of a command that must fail."""
    return hexcast_json(*arguments, status=status, **options)["error"]


def link_wrapping(function, output, *sources):
    """Builds a program in which the sources replace one of the library's functions."""
    archives = BUILD / "src/tools/libhexcast_cli.a", BUILD / "libhexcast_data.a", BUILD / "libhexcast.a"
    flags = [f"-Wl,--wrap={function}", "-lm", "-ldl", "-pthread", *os.environ.get("LDFLAGS", "").split()]
    subprocess.run(["cc", "-Isrc", "-Iinclude", *sources, *archives, *flags, "-o", output], cwd=ROOT, check=True)
    return output


def in_chromium(page, script):
    """What the script returns, once the page has loaded. The browser can resolve no name."""
    probe = page.with_name("probe.html")
    show = (
        f"<script>document.body.textContent = btoa(encodeURIComponent(JSON.stringify((() => {{{script}}})())))</script>"
    )
    probe.write_text(page.read_text(encoding="utf-8").replace("</body>", show + "</body>"), encoding="utf-8")
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={page.parent}/profile"]
    dom = subprocess.run([*command, "--dump-dom", probe.as_uri()], capture_output=True, text=True, check=True).stdout
    return json.loads(unquote(b64decode(dom.split("<body>")[1].split("</body>")[0]).decode()))


def children():
    """The ids of this process's children, including those that have ended and were not waited for."""
    found = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(path.read_text().rpartition(") ")[2].split()[1]) == os.getpid():
                found.add(int(path.parent.name))
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def interrupt_at(progress, *arguments, env=None):
    """Runs the command on a terminal, presses Ctrl-C once that shows the pattern, and expects a clean stop."""
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [HEXCAST, *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"} | (env or {}),
    ) as process:
        os.close(terminal)
        shown = b""
        while not re.search(progress, shown):
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert json.load(process.stdout)["error"]["code"] == "cancelled"
    os.close(screen)
    assert process.returncode == 1


def sqnr_db(expected, actual):
    """Shapes and dtypes must agree. Integers and non-finite values match exactly, or score -999."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    is_float = expected.dtype.kind == "f"
    if np.array_equal(expected, actual, equal_nan=is_float):
        return EXACT_DB
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not is_float or not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return -EXACT_DB
    signal = expected[finite].astype(np.float64)
    power = np.square(signal).sum()
    return float(10 * np.log10(power / np.square(signal - actual[finite]).sum())) if power else -EXACT_DB


def load_tensors(path):
    """A safetensors file as NumPy arrays. bfloat16 is widened."""
    return {name: t.astype(np.float32) if t.dtype == ml_dtypes.bfloat16 else t for name, t in load_file(path).items()}


def run_program(program, data, *flags):
    """The outputs of `hexcast run`. `data` is None for a method without inputs."""
    result = Path(program).with_suffix(".out.safetensors")
    hexcast("run", program, *(("--input", data) if data else ()), "-o", result, *flags)
    return load_tensors(result)


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def model(self):
        return self.folder / "model.pt2"

    @property
    def inputs(self):
        return self.folder / "inputs.safetensors"

    @property
    def program(self):
        return self.folder / "program.hxp"

    @property
    def expected(self):
        return load_tensors(self.folder / "expected.safetensors")

    def compile(self, *flags, status=0):
        """Writes `program`, and returns the report."""
        return hexcast_json("compile", self.model, "-o", self.program, *flags, status=status)

    def run(self, *flags):
        return run_program(self.program, self.inputs, *flags)

    def run_failure(self):
        """The message of a run that must fail."""
        return hexcast_error("run", self.program, "--input", self.inputs, "-o", self.folder / "out")["message"]

    def check(self, *flags, min_db=80):
        """Compiles with `flags`, runs, and holds every output to `min_db` against PyTorch. Returns the report."""
        report = self.compile(*flags)
        actual = self.run()
        for name, expected in self.expected.items():
            score = sqnr_db(expected, actual.pop(name))
            assert score >= min_db, f"{name} scores {score:.1f} dB, under {min_db}"
        extra = [name for name in actual if name.startswith("output_")]
        assert not extra, f"PyTorch gave no {extra}"
        return report


def gradients_of(case, **inputs):
    """The outputs of the `train` method, by name."""
    data = case.folder / "batch.safetensors"
    save_file({"train.scale": np.ones((), np.float32)} | {name: x.numpy() for name, x in inputs.items()}, data)
    return run_program(case.program, data, "--method", "train")


def largest_tensor(case):
    """In elements, over all the values in the program's graphs."""
    text = "".join(method["graph"] for method in hexcast_json("inspect", case.program, "--graph")["methods"])
    return max(math.prod(map(int, dims.split(","))) for dims in re.findall(r"(?:float|int|bool)\d*\[([\d,]+)\]", text))


def export_case(folder, module, args, kwargs=None, *, dynamic_shapes=None, decompose=False):
    """Exports a module, as it is, or a plain function. Call .eval() first where that matters."""
    import safetensors.torch
    import torch
    from torch.utils import _pytree as pytree

    class Function(torch.nn.Module):
        def forward(self, *x):
            return module(*x)

    def save(named_values, name):
        tensors = {
            key: value.detach().clone(memory_format=torch.contiguous_format)
            for key, value in named_values
            if isinstance(value, torch.Tensor)
        }
        safetensors.torch.save_file(tensors, case.folder / name)

    case = Case(Path(folder))
    case.folder.mkdir(parents=True, exist_ok=True)
    model = module if isinstance(module, torch.nn.Module) else Function()
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else tuple(args), kwargs or {}
    exported = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    torch.export.save(exported.run_decompositions() if decompose else exported, case.model)

    # The inputs are saved before the call, which may change them.
    save(zip(exported.graph_signature.user_inputs, pytree.tree_leaves((args, kwargs)), strict=True), case.inputs.name)
    with torch.no_grad():
        results = pytree.tree_leaves(model(*args, **kwargs))
    save(((f"output_{index}", value) for index, value in enumerate(results)), "expected.safetensors")
    return case
