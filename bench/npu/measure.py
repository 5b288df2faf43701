"""Measures one cell: one contender's compile of one model in one precision. Every result is kept on disk."""

import hashlib
import importlib.metadata
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
SUFFIXES = {"hexcast": "hxp", "executorch": "pte", "onnxruntime": "onnx"}
TARGET = ["--soc", "SA8797", "--vtcm-mb", "8"]

# The others take square images, and are also measured in w8a8.
FLOAT_ONLY = ["llama_prefill", "distilbert", "recurrent", "whisper_encoder", "text_recognizer", "minilm"]
ZOO = [
    *("resnet18", "mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "deeplab_v3", "resnet50", "inception_v3"),
    *("convnext_tiny", "vit_b_16", "swin_t", "llama_prefill", "distilbert", "recurrent", "whisper_encoder"),
    "text_recognizer",
]
HELD_OUT = [
    *("mnasnet", "regnet_y", "ghostnet", "ssdlite", "densenet121"),
    *("deit_tiny", "mobilevit", "segformer", "swin2sr", "minilm"),
]


@dataclass
class Figures:
    made_by: str  # which build of the contender, from which model and libraries
    failure: str = ""  # why it did not compile
    ran_out_of_time: bool = False
    graphs: int = 0
    cpu_nodes: int = 0
    ports: list[str] = field(default_factory=list)  # the types of the NPU graphs' inputs and outputs
    cycles: int = 0  # simulated, of all its graphs
    file_bytes: int = 0
    cpu_s: float = 0
    wall_s: float = 0
    prepare_cpu_s: float = 0
    peak_mb: float = 0
    sqnr_db: float | None = None  # of hexcast's worst output, once a compile has checked it


@dataclass
class Outcome:
    failure: str
    ran_out_of_time: bool
    cpu_s: float
    wall_s: float
    peak_mb: float


@dataclass
class Bench:
    build: Path
    cases: Path
    cache: Path
    wheel: Path  # Qualcomm's libraries
    limit_s: float

    @property
    def libraries(self) -> Path:
        return self.cache / "sdk/lib/x86_64-linux-clang"

    def lay_out_sdk(self) -> None:
        """The wheel's libraries, as ExecuTorch expects an SDK, with the recorder in place of libQnnHtp.so."""
        self.libraries.mkdir(parents=True, exist_ok=True)
        for target in [*self.wheel.glob("*.so"), self.build / "recorder/libQnnHtp.so"]:
            (self.libraries / target.name).unlink(missing_ok=True)
            (self.libraries / target.name).symlink_to(target)

    def environment(self, record: Path) -> dict[str, str]:
        return os.environ | {
            "QNN_SDK_ROOT": str(self.cache / "sdk"),  # without it, ExecuTorch downloads one
            "LD_LIBRARY_PATH": f"{self.libraries}:{self.wheel}.libs",
            "RECORDER_REAL": str(self.wheel / "libQnnHtp.so"),
            "RECORDER_FILE": str(record),
            "PYTHONPATH": str(ROOT / "bench/quantization"),
            "OMP_NUM_THREADS": "1",
        }

    def case(self, model: str) -> Path:
        """Exports the model the first time. An image's calibration data is the image, turned four other ways."""
        folder = self.cases / model
        if not (folder / "expected.safetensors").exists():
            source = ROOT / "tests/cases" / ("held_out.py" if model in HELD_OUT else "zoo.py")
            export: list[str | Path] = [sys.executable, source, self.cases, model]
            subprocess.run(export, check=True, stdout=sys.stderr)
        if not (folder / "calibration.safetensors").exists():
            (name, image), *_ = load_file(folder / "inputs.safetensors").items()
            if image.ndim == 4 and image.shape[2] == image.shape[3]:
                turned = [np.rot90(image, turns, (2, 3)) for turns in (1, 2, 3)] + [np.flip(image, 3)]
                save_file({name: np.ascontiguousarray(np.concatenate(turned))}, folder / "calibration.safetensors")
        return folder


def peak_mb_of_tree(pid: int) -> float:
    """The sum of the peaks of a process and of its living descendants."""
    with suppress(OSError):
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return (int(found[1]) / 1024 if found else 0) + sum(peak_mb_of_tree(int(child)) for child in children)
    return 0


def last_error(log: Path) -> str:
    errors = re.findall(r"^(?:[\w.]*(?:Error|Exception|Fail)\w*: |error: ).*", log.read_text(errors="replace"), re.M)
    return errors[-1][:300] if errors else ""


def supervise(command: list[str | Path], environment: dict[str, str], log: Path, limit_s: float) -> Outcome:
    with log.open("w") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=file, start_new_session=True)
    start, peak_mb = time.perf_counter(), 0.0
    try:
        while (elapsed := time.perf_counter() - start) < limit_s:
            peak_mb = max(peak_mb, peak_mb_of_tree(process.pid))
            pid, status, usage = os.wait4(process.pid, os.WNOHANG)
            if pid:
                code = process.returncode = os.waitstatus_to_exitcode(status)
                failure = signal.Signals(-code).name if code < 0 else code and (last_error(log) or f"status {code}")
                return Outcome(failure or "", False, usage.ru_utime + usage.ru_stime, elapsed, peak_mb)
            time.sleep(min(0.25, 0.005 + elapsed / 100))
        return Outcome(f"stopped after {limit_s:.0f} s", True, 0, elapsed, peak_mb)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def sum_recorded(name: str, calls: str) -> float:
    """Of a figure that the recorder prints for each graph."""
    return sum(map(float, re.findall(rf"^{name} (\S+)", calls, re.M)))


def report_in(log: str) -> Any:
    return json.JSONDecoder().raw_decode(log, log.index('{"'))[0]


@dataclass
class Cell:
    bench: Bench
    model: str
    precision: str
    contender: str

    def file(self, suffix: str) -> Path:
        return self.bench.cache / f"{self.model}.{self.precision}.{self.contender}.{suffix}"

    @property
    def program(self) -> Path:
        return self.file(SUFFIXES[self.contender])

    def identity(self) -> str:
        if self.contender == "hexcast":
            programs = (self.bench.build / name for name in ("hexcast", "hexcast-qnn-worker"))
            build = hashlib.sha256(b"".join(path.read_bytes() for path in programs)).hexdigest()[:12]
        else:
            build = importlib.metadata.version(self.contender)
        model, library = self.bench.case(self.model) / "model.pt2", self.bench.wheel / "libQnnHtp.so"
        return f"{build} {model.stat().st_mtime_ns} {library.stat().st_size}"

    def kept(self) -> Figures | None:
        """What an earlier run measured, if nothing has changed since."""
        if not self.file("json").exists():
            return None
        figures = Figures(**json.loads(self.file("json").read_text()))
        return figures if figures.made_by == self.identity() else None

    def keep(self, figures: Figures) -> None:
        self.file("unfinished").write_text(json.dumps(asdict(figures)))
        self.file("unfinished").replace(self.file("json"))

    def command(self, *flags: str | Path) -> list[str | Path]:
        case, libraries = self.bench.case(self.model), ["--qnn", str(self.bench.libraries)]
        if self.contender != "hexcast":
            peer: list[str | Path] = [sys.executable, Path(__file__).with_name("peer.py"), self.contender]
            return [*peer, case, self.precision, self.program, self.file("result"), *libraries]
        calibration = [] if self.precision == "fp16" else ["--calib", str(case / "calibration.safetensors")]
        options = [*TARGET, "--precision", self.precision, *calibration, *libraries, "--threads", "1", "--json"]
        return [self.bench.build / "hexcast", "compile", case / "model.pt2", "-o", self.program, *options, *flags]

    def read_report(self, log: str) -> dict[str, float]:
        """A peer reports its own times too, which leave out Python's start and its imports."""
        if self.contender != "hexcast":
            return dict(json.loads(self.file("result").read_text()))
        report = report_in(log)
        return {"graphs": report["npu_partitions"], "cpu_nodes": len(report["cpu_nodes"])}

    def compile(self) -> None:
        """Times a compile without verification. Only the figures are kept, not the program."""
        record, log = self.file("graphs"), self.file("log")
        record.write_text("")
        self.program.unlink(missing_ok=True)
        command = self.command("--no-verify", "--no-cache")
        outcome = supervise(command, self.bench.environment(record), log, self.bench.limit_s)
        figures = Figures(self.identity(), **asdict(outcome))
        if not outcome.failure:
            calls = record.read_text()
            vars(figures).update(self.read_report(log.read_text(errors="replace")))
            figures.ports = sorted(re.findall(r"^(?:in|out)put .*", calls, re.M))
            figures.cycles = int(sum_recorded("cycles", calls))
            figures.file_bytes = self.program.stat().st_size
            figures.prepare_cpu_s = sum_recorded("seconds", calls)
            self.program.unlink()
        self.keep(figures)

    def verify(self, figures: Figures) -> None:
        """Compiles with hexcast's default flags, whose check may undo a choice that costs accuracy."""
        log = self.file("verify.log")
        supervise(self.command("--no-cache"), self.bench.environment(Path(os.devnull)), log, self.bench.limit_s)
        report = report_in(log.read_text(errors="replace"))
        if "error" in report:
            figures.failure = report["error"]["message"]
        else:
            figures.graphs, figures.cpu_nodes = report["npu_partitions"], len(report["cpu_nodes"])
            figures.cycles, figures.sqnr_db = report["estimated_cycles"], report["sqnr_db"]
            self.program.unlink()
        self.keep(figures)
