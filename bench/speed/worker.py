"""One runtime with one model, in a process of its own, so that its memory and its threads are its own too."""

import ctypes
import multiprocessing
import os
import re
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from measuring import lowest_sqnr_db, time_calls
from runtimes import Inputs, make_runtime


@dataclass
class Job:
    runtime: str
    build: Path
    model_file: Path
    threads: int
    inputs: Inputs
    expected: list[np.ndarray]


def memory_mb(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def serve(job: Job, channel: Connection) -> None:
    """Answers each request with a result, or with the text of the failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ExecuTorch logs as it loads
    try:
        runtime = make_runtime(job.runtime, job.build)
        with job.model_file.open("rb") as file:  # every runtime starts with its file in the page cache
            while file.read(1 << 20):
                pass
        ctypes.CDLL(None).malloc_trim(0)  # or what importing freed would hide what loading takes
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        baseline_mb, start = memory_mb("VmRSS"), time.perf_counter()
        infer = runtime.load(job.model_file, job.threads, job.inputs, job.expected)
        outputs = infer()
        first_ms, peak_mb = 1000 * (time.perf_counter() - start), memory_mb("VmHWM") - baseline_mb
        channel.send((first_ms, lowest_sqnr_db(job.expected, outputs)))
        Path("/proc/self/clear_refs").write_text("5")  # scoring takes memory too
        while seconds := channel.recv():
            infer()  # the others have had the caches meanwhile
            channel.send(time_calls(infer, seconds))
        channel.send(max(peak_mb, memory_mb("VmHWM") - baseline_mb))
    except Exception as failure:
        channel.send(f"{type(failure).__name__}: {failure}")


class Worker:
    """Stopped between its turns, so that a thread pool that spins takes nothing from the others."""

    def __init__(self, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self.channel, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(job, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.first_ms, self.sqnr_db = self.receive()
        self.signal(signal.SIGSTOP)

    def signal(self, number: int) -> None:
        assert self.process.pid
        os.kill(self.process.pid, number)

    def receive(self) -> Any:
        try:
            answer = self.channel.recv()
        except EOFError:
            answer = "its process died"
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def take_turn(self, seconds: float) -> list[float]:
        """The times of as many inferences as fill `seconds`."""
        self.signal(signal.SIGCONT)
        self.channel.send(seconds)
        times_ms = self.receive()
        self.signal(signal.SIGSTOP)
        return times_ms

    def peak_mb(self) -> float:
        """Above what the process held before it loaded the model. This is the last request."""
        self.signal(signal.SIGCONT)
        self.channel.send(None)
        return self.receive()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
