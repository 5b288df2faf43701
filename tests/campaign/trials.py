"""Compiles graphs with the hexcast command, runs them on the emulator, and gives each a verdict.

Starting Qualcomm's libraries costs several times more than a small graph does. So a batch of graphs is compiled as the
methods of one program, in which each is still a QNN graph of its own. A batch that fails is split until the graphs at
fault are alone.
"""

import json
import logging
import multiprocessing
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from graphs import Graph, Network
from judge import find_fault, sqnr_db
from safetensors.torch import save_file
from torch import Tensor

import hexcast

HEXCAST = Path(__file__).resolve().parents[2] / "build/hexcast"  # beside the library that the package loads
PRECISIONS = ("fp16", "w8a16", "w8a8")
# "lossy" is a quantized program that agrees with the CPU's run of it, when that is under LOSSY_DB on the fresh inputs.
VERDICTS = ("right", "lossy", "refused", "exit 3", "wrong", "crashed", "hung")
FAULTS = ("wrong", "crashed", "hung")
LOSSY_DB = 20
CALIBRATION_CALLS = 16
COMPILE_LIMIT_S, PREPARE_LIMIT_S, RUN_LIMIT_S = 600, 4, 15


@dataclass(frozen=True)
class Outcome:
    verdict: str
    detail: str = ""
    is_whole: bool = False  # one NPU graph, and no node on the CPU


class Exported:
    """A graph as a .pt2 with calibration data, and inputs that the compiler does not see."""

    def __init__(self, graph: Graph, folder: Path, name: str) -> None:
        self.name, self.network = name, Network(graph, name)
        self.model, self.calibration = folder / f"{name}.pt2", folder / f"{name}.safetensors"
        calls = [line.draw(1 + CALIBRATION_CALLS) for line in graph.inputs]
        self.calls = [list(inputs) for inputs in zip(*calls, strict=True)]
        self.inputs = self.calls[0]
        program = torch.export.export(self.network, tuple(x[1].clone() for x in calls))
        torch.export.save(program, self.model)
        names = program.graph_signature.user_inputs
        save_file({name: x[1:].clone() for name, x in zip(names, calls, strict=True)}, self.calibration)


def call(program: hexcast.Program, case: Exported) -> list[Any]:
    results = program.methods[case.name](*(x.numpy() for x in case.inputs))
    return list(results) if isinstance(results, tuple | list) else [results]


def serve_runs(path: Path, cases: Sequence[Exported], parent: Connection) -> None:
    program = hexcast.load(path, threads=1)
    for case in cases:
        try:
            parent.send(call(program, case))
        except hexcast.Error as error:
            parent.send(Outcome("crashed" if error.code == "qnn_error" else "refused", f"at run time: {error}"))


def emulate(path: Path, cases: Sequence[Exported]) -> Iterator[list[Tensor] | Outcome]:
    """Runs the methods in a child process, which is replaced after one of them fails or hangs."""
    context = multiprocessing.get_context("fork")
    while cases:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=serve_runs, args=(path, cases, sender))
        child.start()
        sender.close()
        answer = None
        while cases and not isinstance(answer, Outcome):
            try:
                answer = receiver.recv() if receiver.poll(RUN_LIMIT_S) else Outcome("hung", "at run time")
            except EOFError:
                answer = Outcome("crashed", "the runtime's own process ended")
            cases = cases[1:]
            yield answer if isinstance(answer, Outcome) else [torch.as_tensor(x) for x in answer]
        child.kill()
        child.join()


def judge_program(path: Path, report: Any, cases: Sequence[Exported], precision: str) -> list[Outcome]:
    outcomes = []
    with warnings.catch_warnings(action="ignore"):
        twin = hexcast.load(path, threads=1, qnn=path.parent)  # that folder has no QNN, so the CPU runs it
    for case, actual in zip(cases, list(emulate(path, cases)), strict=True):
        if isinstance(actual, Outcome):
            outcomes.append(actual)
            continue
        with warnings.catch_warnings(action="ignore"):
            predicted = None if precision == "fp16" else [torch.as_tensor(x) for x in call(twin, case)]
        on_cpu = [f"{node['op']}: {node['reason']}" for node in report["cpu_nodes"] if node["method"] == case.name]
        is_whole = not on_cpu and sum(part["method"] == case.name for part in report["partitions"]) <= 1
        pairs = zip(case.network(*case.inputs), actual, strict=True)
        if fault := find_fault(case.network, case.calls, precision, actual, predicted):
            outcomes.append(Outcome("wrong", fault, is_whole))
        elif predicted and (
            lossy := [db for a, b in pairs if a.is_floating_point() and (db := sqnr_db(a, b)) < LOSSY_DB]
        ):
            outcomes.append(Outcome("lossy", f"{min(lossy):.0f} dB", is_whole))
        else:
            outcomes.append(Outcome("right", "; ".join(on_cpu), is_whole))
    return outcomes


def compile_program(path: Path, cases: Sequence[Exported], precision: str, flags: Sequence[str]) -> Any:
    """Gives the report, or else the Outcome of a compile that did not exit with 0."""
    command: list[str | Path] = [
        HEXCAST,
        "compile",
        *(f"{case.name}={case.model}" for case in cases),
        "-o",
        path,
        "--json",
    ]
    command += [f"--precision={precision}", "--no-cache", "--no-estimate", "--threads=1", "--cpu-twin"]
    command += [f"--prepare-timeout={PREPARE_LIMIT_S}"]
    command += [] if precision == "fp16" else [f"--calib={case.name}={case.calibration}" for case in cases]
    command += flags if any(flag.startswith("--soc") for flag in flags) else [*flags, "--soc=SM8650"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=COMPILE_LIMIT_S, check=False)
    except subprocess.TimeoutExpired:
        return Outcome("hung", "while compiling")
    if done.returncode == 0:
        report = json.loads(done.stdout)
        for warning in report["warnings"]:
            logging.getLogger("campaign").info("warning in %s: %s", precision, warning)
        return report
    verdict = {1: "refused", 3: "exit 3"}.get(done.returncode, "crashed")
    return Outcome(verdict, done.stderr.strip() or done.stdout.strip())


def try_batch(cases: Sequence[Exported], precision: str, flags: Sequence[str]) -> list[Outcome]:
    if not cases:
        return []
    path = cases[0].model.with_name("program.hxp")
    result = compile_program(path, cases, precision, flags)
    if not isinstance(result, Outcome):
        return judge_program(path, result, cases, precision)
    if len(cases) == 1:
        return [result]
    # Graphs that the message names are tried alone. If it names none, the batch is halved.
    named = [case for case in cases if case.name in result.detail]
    others = [case for case in cases if case not in named]
    parts = [*([case] for case in named), others] if named else [cases[::2], cases[1::2]]
    outcomes: dict[Exported, Outcome] = {}
    for part in parts:
        outcomes.update(zip(part, try_batch(part, precision, flags), strict=True))
    return [outcomes[case] for case in cases]


def try_graphs(
    graphs: Sequence[Graph], precisions: Sequence[str], flags: Sequence[str] = ("--no-verify",)
) -> dict[str, list[Outcome]]:
    """For each precision, the outcome of each graph."""
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        cases = [Exported(graph, Path(folder), f"graph{i:04}") for i, graph in enumerate(graphs)]
        return {precision: try_batch(cases, precision, flags) for precision in precisions}
