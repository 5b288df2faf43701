"""Holds hexcast to the executorch wheel's runtime: on programs that ExecuTorch made, and on those that hexcast wrote.

Each case leaves a folder with model.pte and, for each method, its calls' inputs and the wheel's outputs.
The small ones in tests/cases/pte were copied from there, by --keep.
"""

import argparse
import copy
import importlib
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pte_models as models
import torch
from pte_models import Example
from safetensors.torch import load_file, save_file

SOC = "SM8650"
Tensors = dict[str, torch.Tensor]


def export(example: Example, prepare: Callable[[Any, list[models.Call]], Any] | None = None) -> dict[str, Any]:
    programs = {}
    for name, (module, calls) in example.methods.items():
        trace = partial(
            torch.export.export, args=calls[0], dynamic_shapes=example.dynamic_shapes, strict=example.strict
        )
        programs[name] = trace(copy.deepcopy(module))
        if prepare:
            programs[name] = trace(prepare(programs[name].module(check_guards=False), calls))
    return programs


def quantize(quantizer: Any, module: Any, calls: list[models.Call]) -> Any:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(module, quantizer)
    for call in calls:
        prepared(*call)
    return convert_pt2e(prepared)


def portable(example: Example, partitioners: list[Any] | None = None, quantized: bool = False, **config: Any) -> bytes:
    from executorch import exir
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    edge = exir.to_edge_transform_and_lower(
        export(example, partial(quantize, quantizer) if quantized else None),
        partitioner=partitioners,
        constant_methods=example.constants or None,
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    )
    passes = [InitializedMutableBufferPass(["hidden", "last", "older"])]
    return edge.to_executorch(exir.ExecutorchBackendConfig(passes=passes, **config)).buffer


def unplanned(example: Example) -> bytes:
    from executorch.exir.passes import MemoryPlanningPass

    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    return portable(example, memory_planning_pass=planning)


def xnnpack(example: Example) -> bytes:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return portable(example, [XnnpackPartitioner()])


def qnn(example: Example, quantized: bool = False, **options: Any) -> bytes:
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from executorch.backends.qualcomm.utils import utils

    htp = utils.generate_htp_compiler_spec(use_fp16=not quantized)
    spec = utils.generate_qnn_executorch_compiler_spec(utils.get_soc_to_chipset_map()[SOC], htp)
    programs = export(example, partial(quantize, QnnQuantizer()) if quantized else None)
    modules = {name: program.module(check_guards=False) for name, program in programs.items()}
    inputs = {name: calls[0] for name, (_, calls) in example.methods.items()}
    lowered = utils.to_edge_transform_and_lower_to_qnn(modules, inputs, dict.fromkeys(modules, spec), **options)
    return lowered.to_executorch().buffer


@dataclass(frozen=True)
class Case:
    model: Callable[[], Example]
    lower: Callable[[Example], bytes] | None = None  # ExecuTorch makes the program; with none, hexcast does
    precision: str = "fp16"  # hexcast's
    min_db: float = math.inf
    refusal: str = ""  # what hexcast must say of it instead
    first_sound_call: int = 0  # a delegate's own state starts as whatever was in its memory
    is_kept: bool = False


KERNELS_DB = 90
CASES = {
    "read_cnn": Case(models.cnn, portable, min_db=KERNELS_DB, is_kept=True),
    "read_channels_last": Case(models.channels_last, portable, min_db=KERNELS_DB, is_kept=True),
    "read_stream": Case(models.stream, portable, min_db=KERNELS_DB, is_kept=True),
    "read_cache": Case(models.cache, partial(portable, run_reinplace_pass=True), min_db=KERNELS_DB, is_kept=True),
    "read_methods": Case(models.methods, portable, min_db=KERNELS_DB, is_kept=True),
    "read_branches": Case(models.branches, portable, min_db=KERNELS_DB, is_kept=True),
    "read_dynamic": Case(models.dynamic, portable, min_db=KERNELS_DB, is_kept=True),
    "read_ports": Case(models.ports, partial(portable, emit_stacktrace=True), min_db=KERNELS_DB),
    "read_unplanned": Case(models.cnn, unplanned, min_db=KERNELS_DB),
    "read_pointwise": Case(models.pointwise, portable, min_db=KERNELS_DB, is_kept=True),
    "read_movement": Case(models.movement, portable, min_db=KERNELS_DB, is_kept=True),
    "read_layers": Case(models.layers, portable, min_db=KERNELS_DB, is_kept=True),
    "read_cnn_int8": Case(models.cnn, partial(portable, quantized=True), min_db=KERNELS_DB, is_kept=True),
    "read_quantized_kernels": Case(models.quantized_kernels, portable, min_db=KERNELS_DB, is_kept=True),
    "read_mixed_kernels": Case(models.mixed_kernels, portable, min_db=KERNELS_DB, is_kept=True),
    "read_transformer": Case(models.transformer, portable, min_db=KERNELS_DB),
    "read_changed_input": Case(models.changed_input, portable, min_db=KERNELS_DB),
    "read_decoder": Case(models.decoder, portable, min_db=KERNELS_DB),
    "read_mobilenet_v2": Case(models.mobilenet_v2, portable, min_db=KERNELS_DB),
    "read_qnn_cnn": Case(models.cnn, qnn),
    "read_qnn_cnn_w8a8": Case(models.cnn, partial(qnn, quantized=True)),
    "read_qnn_split": Case(
        models.cnn, partial(qnn, skip_node_op_set={"aten.max_pool2d_with_indices.default"}), is_kept=True
    ),
    "read_qnn_ports": Case(models.ports, qnn, min_db=KERNELS_DB),
    "read_qnn_cache": Case(models.cache, qnn, first_sound_call=3, is_kept=True),
    "read_qnn_methods": Case(models.methods, qnn),
    "read_qnn_transformer": Case(models.transformer, qnn),
    "read_qnn_mobilenet_v2": Case(models.mobilenet_v2, qnn),
    "refuse_xnnpack": Case(models.methods, xnnpack, refusal="the delegate XnnpackBackend", is_kept=True),
    "refuse_loop": Case(models.loop, portable, refusal="loops", is_kept=True),
    "write_ports": Case(models.ports),
    "write_stream": Case(models.stream),
    "write_cache": Case(models.cache),
    "write_methods": Case(models.methods),
    "write_transformer": Case(models.transformer),
    "write_cnn_w8a16": Case(models.cnn, precision="w8a16"),
    "write_transformer_w4a16": Case(models.transformer, precision="w4a16"),
    "write_decoder": Case(models.decoder),
    "write_mobilenet_v2": Case(models.mobilenet_v2),
    "write_mobilenet_v2_w8a8": Case(models.mobilenet_v2, precision="w8a8"),
}


def stacked(calls: list[Any], names: list[str]) -> Tensors:
    return {
        name: torch.stack([call[i].contiguous() for call in calls])
        for i, name in enumerate(names)
        if torch.is_tensor(calls[0][i])
    }


def run_on_wheel(program: Path, method: str, calls: list[models.Call]) -> Tensors:
    from executorch.runtime import Runtime, Verification

    loaded = Runtime.get().load_program(program, verification=Verification.InternalConsistency)
    runner = loaded.load_method(method)
    results = [copy.deepcopy(runner.execute(copy.deepcopy(call))) for call in calls]
    return stacked(results, [f"output_{i}" for i in range(len(results[0]))])


def sqnr_db(expected: torch.Tensor, actual: torch.Tensor) -> float:
    if expected.dtype != actual.dtype or not (torch.equal(expected, actual) or expected.is_floating_point()):
        return -math.inf
    noise = (expected.double() - actual.double()).square().sum()
    return float((10 * torch.log10(expected.double().square().sum() / noise)).nan_to_num(-999)) if noise else math.inf


class HexcastError(Exception):
    pass


class Checker:
    def __init__(self, hexcast: Path, folder: Path, case: Case) -> None:
        self.hexcast, self.folder, self.case, self.program = hexcast, folder, case, folder / "model.pte"
        torch.manual_seed(0)
        self.example = case.model()
        folder.mkdir(parents=True, exist_ok=True)

    def call(self, *arguments: str | Path) -> Any:
        # It finds Qualcomm's libraries by itself, and not by the way that is laid for the wheel.
        environment = {
            key: value for key, value in os.environ.items() if key not in ("QNN_SDK_ROOT", "LD_LIBRARY_PATH")
        }
        done = subprocess.run([self.hexcast, *arguments, "--json"], env=environment, capture_output=True, check=False)
        if done.returncode < 0:
            raise ChildProcessError(f"hexcast died of signal {-done.returncode}")
        report = json.loads(done.stdout)
        if "error" in report:
            raise HexcastError(report["error"]["message"])
        return report

    def save_inputs(self, method: str, names: list[str]) -> Path:
        path = self.folder / f"{method}.inputs.safetensors"
        save_file(stacked(self.example.methods[method][1], names), path)
        return path

    def write_with_hexcast(self) -> Path:
        """Returns the same compile as a program for hexcast's own runtime."""
        flags: list[str | Path] = ["--soc", SOC, "--precision", self.case.precision, "--no-verify"]
        for method, program in export(self.example).items():
            torch.export.save(program, self.folder / f"{method}.pt2")
            data = self.save_inputs(method, [spec.arg.name for spec in user_inputs(program)])
            flags += [f"{method}={self.folder / method}.pt2"]
            flags += [] if self.case.precision == "fp16" else ["--calib", f"{method}={data}"]
        for output in (self.program, self.folder / "model.hxp"):
            self.call("compile", *flags, "-o", output)
        return output

    def write_with_executorch(self, lower: Callable[[Example], bytes]) -> Path:
        self.program.write_bytes(lower(self.example))
        for method, (_, calls) in self.example.methods.items():
            self.save_inputs(method, [f"input_{i}" for i in range(len(calls[0]))])
        if not self.example.dynamic_shapes:
            return self.program
        shape = "x".join(map(str, calls[0][0].shape))
        self.call("compile", self.program, "--shape", f"input_0={shape}", "-o", self.folder / "model.hxp")
        return self.folder / "model.hxp"

    def worst_db(self) -> float:
        ours = self.write_with_executorch(self.case.lower) if self.case.lower else self.write_with_hexcast()
        scores = []
        for method, (_, calls) in self.example.methods.items():
            data, result = self.folder / f"{method}.inputs.safetensors", self.folder / "actual.safetensors"
            self.call("run", ours, "--method", method, "--input", data, "-o", result, "--threads", "1")
            expected, actual = run_on_wheel(self.program, method, calls), load_file(result)
            save_file(expected, self.folder / f"{method}.expected.safetensors")
            assert expected.keys() == actual.keys(), f"{list(expected)} against {list(actual)}"
            sound = slice(self.case.first_sound_call, None)
            scores += [
                sqnr_db(tensor[sound], actual[name].view(tensor.shape)[sound]) for name, tensor in expected.items()
            ]
        return min(scores)

    def verdict(self) -> tuple[bool, str]:
        try:
            score = self.worst_db()
        except Exception as error:  # the wheel's too, so that later cases run
            is_expected = isinstance(error, HexcastError) and self.case.refusal and self.case.refusal in str(error)
            return bool(is_expected), " ".join(str(error).split())
        return score >= self.case.min_db and not self.case.refusal, "equal" if score == math.inf else f"{score:.1f} dB"

    def keep(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for path in [self.program, *([] if self.case.refusal else self.folder.glob("*.*.safetensors"))]:
            shutil.copy(path, folder)


def user_inputs(program: Any) -> list[Any]:
    return [spec for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]


def restart_on_our_libraries(hexcast: Path, folder: Path, adapter: Path) -> None:
    """The wheel wants an SDK, and downloads one unless it is told of another. See docs/executorch.md on the adapter."""
    doctor = subprocess.run([hexcast, "doctor", "--json"], capture_output=True, check=True)
    real, sdk = Path(json.loads(doctor.stdout)["qnn_folder"]), folder.resolve() / "sdk"
    libraries = sdk / "lib/x86_64-linux-clang"
    libraries.mkdir(parents=True, exist_ok=True)
    for target in [*real.glob("*.so"), adapter.resolve()]:
        (libraries / target.name).unlink(missing_ok=True)
        (libraries / target.name).symlink_to(target)
    settings = {"QNN_SDK_ROOT": str(sdk), "LD_LIBRARY_PATH": f"{libraries}:{real}.libs"}
    settings |= {"RECORDER_REAL": str(real / "libQnnHtp.so"), "RECORDER_FILE": os.devnull}
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hexcast", type=Path)
    parser.add_argument("adapter", type=Path, help="the libQnnHtp.so of bench/npu/recorder.c")
    parser.add_argument("folder", type=Path, help="where the cases are written")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--keep", type=Path, help="a folder to copy the small cases to")
    args = parser.parse_args()
    if "RECORDER_REAL" not in os.environ:
        restart_on_our_libraries(args.hexcast, args.folder, args.adapter)
    # In this order, the runtime gets the quantized kernels too.
    for module in ("runtime", "exir", "kernels.quantized"):
        importlib.import_module(f"executorch.{module}")
    torch.set_grad_enabled(False)
    lines = []
    for name in args.names or CASES:
        checker = Checker(args.hexcast, args.folder / name, CASES[name])
        passed, outcome = checker.verdict()
        lines.append(f"{'ok' if passed else 'FAILED':8}{name:26}{outcome}")
        print(lines[-1], file=sys.stderr, flush=True)
        if args.keep and passed and CASES[name].is_kept:
            checker.keep(args.keep / name)
    print(*lines, sep="\n")  # again, after all that the wheel and QNN print
    sys.exit(any(line.startswith("FAILED") for line in lines))


if __name__ == "__main__":
    main()
