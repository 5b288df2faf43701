"""Compiles cases for the NPU with one peer, as its documentation advises, and keeps the figures.

run.py starts it in the recorder's environment. It imports the peer once, and forks for each case.
"""

import argparse
import gc
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # the peers import it on first use, which would be timed
from safetensors.torch import load_file

from bench.npu import sdk
from bench.npu.cells import Cell, Figures
from bench.quantization.peers import batches, executorch_quantize, load_batches, load_program, onnxruntime_quantize

SOC_ID, HTP_VERSION = 72, 81
MOST_CPU_SECONDS = 1200


class ExecuTorch:
    def __init__(self) -> None:
        self.api = sdk.import_executorch()
        import executorch.backends.qualcomm.quantizer.quantizer  # noqa: F401  (so that importing is not timed)

    def compile(self, case: Path, precision: str, calibration: Any, output: Path) -> tuple[int, int]:
        """Returns the numbers of NPU graphs and of CPU nodes."""
        program, names = load_program(case)
        is_float = precision == "fp16"
        module = (
            program.module(check_guards=False) if is_float else executorch_quantize(program, precision, calibration)
        )
        options = self.api.generate_htp_compiler_spec(use_fp16=is_float)
        spec = self.api.generate_qnn_executorch_compiler_spec(self.api.get_soc_to_chipset_map()[sdk.SOC], options)
        lowered = self.api.to_edge_transform_and_lower_to_qnn(module, load_batches(case, "inputs", names)[0], spec)
        result = lowered.to_executorch()
        with output.open("wb") as file:
            result.write_to_file(file)
        (plan,) = result.executorch_program.execution_plan
        kinds = [type(step.instr_args).__name__ for chain in plan.chains for step in chain.instructions]
        return kinds.count("DelegateCall"), kinds.count("KernelCall")


class OnnxRuntime:
    PROVIDER = "QNNExecutionProvider"

    def __init__(self) -> None:
        import onnxruntime
        import onnxruntime.quantization
        import onnxscript  # noqa: F401  (so that importing is not timed)

        self.api = onnxruntime

    def open(self, model: Path, config: dict[str, str]) -> Any:
        plugin = sdk.wheel() / "libonnxruntime_providers_qnn.so"
        self.api.register_execution_provider_library(self.PROVIDER, str(plugin))
        options = self.api.SessionOptions()
        options.intra_op_num_threads = 1
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        devices = [device for device in self.api.get_ep_devices() if device.ep_name == self.PROVIDER]
        settings = {
            "backend_path": sdk.LIBRARIES / "libQnnHtp.so",
            "soc_model": SOC_ID,
            "htp_arch": HTP_VERSION,
            "vtcm_mb": sdk.VTCM_MB,
            "htp_graph_finalization_optimization_mode": 3,
            "enable_htp_fp16_precision": 1,
            "offload_graph_io_quantization": 0,
        }
        options.add_provider_for_devices(devices, {key: str(value) for key, value in settings.items()})
        return self.api.InferenceSession(model, options, enable_fallback=False)

    def compile(self, case: Path, precision: str, calibration: Any, output: Path) -> tuple[int, int]:
        import onnx

        program, names = load_program(case)
        with tempfile.TemporaryDirectory(dir=output.parent) as work:
            model = Path(work) / "model.onnx"
            exported = torch.onnx.export(program, f=model, input_names=names, external_data=False, verbose=False)
            if precision != "fp16":
                # HTP refuses a norm whose weight is signed, as weights by channel would make it.
                norms = [node.inputs[1].name for node in exported.model.graph if node.op_type == "LayerNormalization"]
                model = onnxruntime_quantize(model, precision, names, calibration, norms)
            saving = {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": str(output)}
            self.open(model, saving)
        kinds = [node.op_type for node in onnx.load(output).graph.node]
        return kinds.count("EPContext"), len(kinds) - kinds.count("EPContext")


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def measure(peer: Any, cell: Cell) -> None:
    """Runs in a child process."""
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, 2 * MOST_CPU_SECONDS))
    with cell.file("log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.update(sdk.recording_to(cell.file("graphs")))
    case, calibration = cell.case(), [] if cell.precision == "fp16" else batches(load_file(cell.calibration()))
    program = cell.file("onnx" if cell.contender == "onnxruntime" else "pte")
    program.unlink(missing_ok=True)
    start = cpu_seconds()
    graphs, cpu_nodes = peer.compile(case, cell.precision, calibration, program)
    cell.keep(cell.recorded(graphs, cpu_nodes, cpu_seconds() - start))
    program.unlink()


def last_error(log: Path) -> str:
    errors = re.findall(r"^[\w.]*(?:Error|Exception|Fail)\w*: .*", log.read_text(errors="replace"), re.M)
    return errors[-1][:300] if errors else "no message"


def main() -> None:
    peers = {"executorch": ExecuTorch, "onnxruntime": OnnxRuntime}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("cases", nargs="+", metavar="MODEL:PRECISION")
    args = parser.parse_args()
    torch.set_num_threads(1)
    peer = peers[args.peer]()
    gc.freeze()  # or each child's collector would copy the pages of all that was imported
    for model, precision in (case.split(":") for case in args.cases):
        print(f"compiling {model} {precision} with {args.peer}", file=sys.stderr, flush=True)
        cell = Cell(model, precision, args.peer)
        child = multiprocessing.get_context("fork").Process(target=measure, args=(peer, cell))
        child.start()
        child.join()
        if child.exitcode in (
            -signal.SIGKILL,
            -signal.SIGTERM,
        ):  # by the system or the user, so no result of the peer's
            sys.exit(f"the compile of {model} was killed")
        if (code := child.exitcode) and not cell.kept():
            cell.keep(Figures(failure=signal.Signals(-code).name if code < 0 else last_error(cell.file("log"))))


if __name__ == "__main__":
    main()
