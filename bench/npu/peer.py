"""Compiles a case for the NPU with a peer, as its documentation advises."""

import argparse
import ctypes
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # the peers import it on first use, which would be timed

from peers import executorch_quantize, load_batches, load_program, onnxruntime_quantize

SOC, SOC_ID, HTP_VERSION, VTCM_MB = "SA8797", 72, 81, 8


class ExecuTorch:
    def __init__(self, libraries: Path) -> None:
        ctypes.CDLL(str(libraries / "libQnnHtp.so"))  # it asks by bare name, and gets the first that was loaded
        import executorch.backends.qualcomm.quantizer.quantizer  # noqa: F401  (so that importing is not timed)
        from executorch.backends.qualcomm.serialization import qc_schema
        from executorch.backends.qualcomm.utils import utils

        qc_schema._soc_info_table[qc_schema.QcomChipset[SOC]].htp_info.vtcm_size_in_mb = VTCM_MB  # it has no option
        self.api = utils

    def compile(self, case: Path, precision: str, output: Path) -> dict[str, int]:
        program, names = load_program(case)
        if precision == "fp16":
            module = program.module(check_guards=False)
        else:
            module, _ = executorch_quantize(program, precision, load_batches(case, "calibration", names))
        options = self.api.generate_htp_compiler_spec(use_fp16=precision == "fp16")
        spec = self.api.generate_qnn_executorch_compiler_spec(self.api.get_soc_to_chipset_map()[SOC], options)
        lowered = self.api.to_edge_transform_and_lower_to_qnn(module, load_batches(case, "inputs", names)[0], spec)
        result = lowered.to_executorch()
        with output.open("wb") as file:
            result.write_to_file(file)
        (plan,) = result.executorch_program.execution_plan
        kinds = [type(step.instr_args).__name__ for chain in plan.chains for step in chain.instructions]
        return {"graphs": kinds.count("DelegateCall"), "cpu_nodes": kinds.count("KernelCall")}


class OnnxRuntime:
    PROVIDER = "QNNExecutionProvider"

    def __init__(self, libraries: Path) -> None:
        import onnxruntime
        import onnxruntime.quantization
        import onnxscript  # noqa: F401  (so that importing is not timed)

        self.api, self.libraries = onnxruntime, libraries
        plugin = (libraries / "libonnxruntime_providers_qnn.so").resolve()
        onnxruntime.register_execution_provider_library(self.PROVIDER, str(plugin))

    def open(self, model: Path, config: dict[str, str]) -> Any:
        options = self.api.SessionOptions()
        options.intra_op_num_threads = 1
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        devices = [device for device in self.api.get_ep_devices() if device.ep_name == self.PROVIDER]
        settings = {
            "backend_path": self.libraries / "libQnnHtp.so",
            "soc_model": SOC_ID,
            "htp_arch": HTP_VERSION,
            "vtcm_mb": VTCM_MB,
            "htp_graph_finalization_optimization_mode": 3,
            "enable_htp_fp16_precision": 1,
            "offload_graph_io_quantization": 0,
        }
        options.add_provider_for_devices(devices, {key: str(value) for key, value in settings.items()})
        return self.api.InferenceSession(model, options, enable_fallback=False)

    def compile(self, case: Path, precision: str, output: Path) -> dict[str, int]:
        import onnx

        program, names = load_program(case)
        with tempfile.TemporaryDirectory(dir=output.parent) as work:
            model = Path(work) / "model.onnx"
            exported = torch.onnx.export(program, f=model, input_names=names, external_data=False, verbose=False)
            if precision != "fp16":
                # HTP refuses a norm whose weight is signed, as weights by channel would make it.
                norms = [node.inputs[1].name for node in exported.model.graph if node.op_type == "LayerNormalization"]
                model = onnxruntime_quantize(model, precision, names, load_batches(case, "calibration", names), norms)
            saving = {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": str(output)}
            self.open(model, saving)
        kinds = [node.op_type for node in onnx.load(output).graph.node]
        return {"graphs": kinds.count("EPContext"), "cpu_nodes": len(kinds) - kinds.count("EPContext")}


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    peers: dict[str, Any] = {"executorch": ExecuTorch, "onnxruntime": OnnxRuntime}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("case", type=Path)
    parser.add_argument("precision")
    parser.add_argument("program", type=Path)
    parser.add_argument("result", type=Path, help="for the compile's figures")
    parser.add_argument("--qnn", type=Path, required=True, help="the folder of libraries")
    args = parser.parse_args()
    torch.set_num_threads(1)
    peer = peers[args.peer](args.qnn)
    cpu_start, wall_start = cpu_seconds(), time.perf_counter()
    figures = peer.compile(args.case, args.precision, args.program)
    figures |= {"cpu_s": cpu_seconds() - cpu_start, "wall_s": time.perf_counter() - wall_start}
    args.result.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
