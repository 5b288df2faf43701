"""Runtimes that take turns, each in a process of its own, so that its memory and its threads are its own too."""

import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import exports
from bench.measures import MemoryMeter, forget_peak_memory
from bench.speed.measuring import lowest_sqnr_db, read_case, time_calls
from bench.speed.runtimes import Runtime

TURN_SECONDS = 0.12

Maker = Callable[[], Runtime]  # is called in the worker's process, so it must pickle


@dataclass
class Job:
    case: Path
    files: dict[str, Path]  # by runtime
    threads: int


@dataclass
class Figures:
    first_ms: float  # loading, and the first call
    sqnr_db: float
    median_ms: float = 0
    peak_mb: float = 0  # above what the process held before loading; meaningful only for a worker's first job


class Server:
    """What a worker's process does. Each method is a request."""

    def __init__(self, name: str, make: Maker) -> None:
        self.name, self.runtime = name, make()

    def load(self, job: Job) -> Figures:
        inputs, expected = read_case(job.case, exports.input_names(job.case))
        with job.files[self.name].open("rb") as file:  # every runtime starts with its file in the page cache
            while file.read(1 << 20):
                pass
        self.memory, start = MemoryMeter(), time.perf_counter()
        self.infer = self.runtime.load(job.files[self.name], job.threads, inputs, expected)
        outputs = self.infer()
        first_ms, self.first_peak_mb = 1000 * (time.perf_counter() - start), self.memory.peak_mb()
        figures = Figures(first_ms, lowest_sqnr_db(expected, outputs))
        forget_peak_memory()  # scoring takes memory too
        return figures

    def take_turn(self) -> list[float]:
        self.infer()  # the others have had the caches meanwhile
        return time_calls(self.infer, TURN_SECONDS)

    def unload(self) -> float:
        """Returns the peak memory, in MB."""
        del self.infer
        return max(self.first_peak_mb, self.memory.peak_mb())


def serve(name: str, make: Maker, channel: Connection) -> None:
    """Answers each request with a result, or with the text of the failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # ExecuTorch logs as it loads
    server = None
    while True:
        request, arguments = channel.recv()
        try:
            server = server or Server(name, make)
            channel.send(getattr(server, request)(*arguments))
        except Exception as failure:
            channel.send(f"{type(failure).__name__}: {failure}")


class Worker:
    """Stopped between requests, so that a thread pool that spins takes nothing from the others."""

    def __init__(self, name: str, make: Maker) -> None:
        context = multiprocessing.get_context("spawn")
        self.channel, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, make, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, request: str, *arguments: Any) -> Any:
        assert self.process.pid
        try:
            os.kill(self.process.pid, signal.SIGCONT)
            self.channel.send((request, arguments))
            answer = self.channel.recv()
            os.kill(self.process.pid, signal.SIGSTOP)
        except (EOFError, OSError):
            answer = "its process died"
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.join()


@contextmanager
def start_workers(makers: Mapping[str, Maker]) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(Worker(name, make))) for name, make in makers.items()}


def measure(workers: dict[str, Worker], job: Job, rounds: int) -> dict[str, Figures]:
    """A peer that cannot run the model is left out."""
    figures: dict[str, Figures] = {}
    for name, worker in workers.items():
        try:
            figures[name] = worker.ask("load", job)
        except RuntimeError as failure:
            if name.startswith("hexcast"):
                raise
            print(f"{name} cannot run {job.case.name}: {failure}", file=sys.stderr)
    turns = [{name: workers[name].ask("take_turn") for name in figures} for _ in range(rounds)]
    for name, each in figures.items():
        each.median_ms = statistics.median(ms for turn in turns for ms in turn[name])
        each.peak_mb = workers[name].ask("unload")
    return figures
