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

import numpy as np
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
SUFFIXES = {"hexcast": "hxp", "executorch": "pte", "onnxruntime": "onnx"}


@dataclass
class Figures:
    made_by: str  # which build of the contender, from which model and libraries
    failure: str = ""  # why it did not compile
    ran_out_of_time: bool = False
    graphs: int = 0
    cpu_nodes: int = 0
    ports: list[str] = field(default_factory=list)  # the types of the NPU graphs' inputs and outputs
    ddr_bytes: int = 0  # read and written
    spill_bytes: int = 0
    file_bytes: int = 0
    cpu_s: float = 0
    wall_s: float = 0
    prepare_cpu_s: float = 0
    peak_mb: float = 0
    sqnr_db: float | None = None
    run_failure: str = ""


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
            export: list[str | Path] = [sys.executable, ROOT / "tests/cases/zoo.py", self.cases, model]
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


def sum_printed(name: str, calls: str) -> int:
    """Of a figure that Qualcomm's compiler prints for each graph."""
    return sum(map(int, re.findall(rf"\b{name}=(\d+)", calls)))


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

    def command(self, action: str, result: Path) -> list[str | Path]:
        case, libraries = self.bench.case(self.model), ["--qnn", str(self.bench.libraries)]
        if self.contender != "hexcast":
            peer: list[str | Path] = [sys.executable, Path(__file__).with_name("peer.py"), self.contender]
            return [*peer, action, case, self.precision, self.program, result, *libraries]
        hexcast: list[str | Path] = [self.bench.build / "hexcast", action, "--threads", "1", *libraries]
        if action == "run":
            return [*hexcast, self.program, "--input", case / "inputs.safetensors", "-o", result]
        calibration = [] if self.precision == "fp16" else ["--calib", str(case / "calibration.safetensors")]
        target = ["--soc", "SM8650", "--precision", self.precision, *calibration]
        return [*hexcast, case / "model.pt2", "-o", self.program, *target, "--no-verify", "--no-cache", "--json"]

    def read_report(self, log: str, result: Path) -> dict[str, float]:
        """A peer reports its own times too, which leave out Python's start and its imports."""
        if self.contender != "hexcast":
            return dict(json.loads(result.read_text()))
        report, _ = json.JSONDecoder().raw_decode(log, log.index('{"'))
        return {"graphs": report["npu_partitions"], "cpu_nodes": len(report["cpu_nodes"])}

    def compile(self) -> None:
        record, result, log_file = self.file("graphs"), self.file("result"), self.file("log")
        for stale in (record, result, self.program):
            stale.unlink(missing_ok=True)
        record.touch()
        identity = self.identity()
        outcome = supervise(
            self.command("compile", result), self.bench.environment(record), log_file, self.bench.limit_s
        )
        figures = Figures(identity, **asdict(outcome))
        if not outcome.failure:
            log, calls = log_file.read_text(errors="replace"), record.read_text()
            vars(figures).update(self.read_report(log, result))
            figures.ports = sorted(re.findall(r"^(?:in|out)put .*", calls, re.M))
            figures.ddr_bytes = sum_printed("read_total_bytes", calls) + sum_printed("write_total_bytes", calls)
            figures.spill_bytes = sum_printed("spill_bytes", calls)
            figures.file_bytes = self.program.stat().st_size
            figures.prepare_cpu_s = sum(map(float, re.findall(r"^seconds (\S+)", calls, re.M)))
        self.keep(figures)

    def emulate(self, figures: Figures) -> None:
        result, environment = self.file("safetensors"), self.bench.environment(Path(os.devnull))
        outcome = supervise(self.command("run", result), environment, self.file("run.log"), self.bench.limit_s)
        figures.run_failure = outcome.failure
        if not outcome.failure:
            expected = load_file(self.bench.case(self.model) / "expected.safetensors")["output_0"].astype(np.float64)
            noise = np.square(expected - load_file(result)["output_0"].reshape(expected.shape)).sum()
            figures.sqnr_db = float(10 * np.log10(np.square(expected).sum() / noise))
        self.keep(figures)
